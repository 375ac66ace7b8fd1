//! Opening many tasks at once, which wait for each other: all of them, or none.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};

use super::dependencies::ensure_few;
use super::sync::tolerate;
use super::{Delivery, Effort, Mailbox, NewTask, Sent};
use crate::protocol::{TaskId, TaskRef};

const MOST_TASKS: usize = 1000;

/// One task of a graph.
pub struct Node {
    /// What the others call it. Names compare without regard to case.
    pub name: String,
    /// Opens every message about it.
    pub place: String,
    pub task: NewTask,
    /// Other nodes by name, or tasks that exist.
    pub after: Vec<String>,
}

impl Mailbox {
    /// Queues the handoffs in one step, each after those that it waits for. Gives them in the
    /// order of `nodes`. [`Mailbox::deliver_all`] publishes them.
    pub async fn send_graph(&self, nodes: Vec<Node>) -> Result<Vec<Sent>> {
        if let Some(Node { place, .. }) = nodes.get(MOST_TASKS) {
            bail!("{place}: a plan has at most 1,000 tasks; split it");
        }
        let (inner, outer) = edges(&nodes)?;
        let order = order(&nodes, &inner)?;
        if outer.iter().all(Vec::is_empty) {
            self.learn_ids(&NewTask::default()).await?;
        } else {
            tolerate(self.refresh(Effort::Glance).await)?;
        }
        let mut checked = Vec::new();
        for (Node { place, mut task, .. }, outer) in nodes.into_iter().zip(outer) {
            task.terms.after = self.cite_existing(&outer).await.with_context(|| place.clone())?;
            let task = self.check_new(task).await.with_context(|| place.clone())?;
            checked.push((place, task));
        }
        let sent = self.queue_all(|journal| {
            let (mut ids, mut sealed) = (HashMap::<usize, TaskId>::new(), Vec::new());
            for &at in &order {
                let (place, mut task) = std::mem::take(&mut checked[at]);
                let cite = |earlier| self.reference(ids[earlier].clone(), self.me.clone());
                task.terms.after.extend(inner[at].iter().map(cite));
                let draft = self.first_handoff(journal, task).with_context(|| place.clone())?;
                ids.insert(at, draft.name.task.clone());
                sealed.push(self.enqueue(journal, draft).context(place)?);
            }
            Ok(sealed)
        })?;
        let mut sent: Vec<_> = order.into_iter().zip(sent).collect();
        sent.sort_by_key(|(at, _)| *at);
        Ok(sent.into_iter().map(|(_, sent)| sent).collect())
    }

    async fn cite_existing(&self, names: &[String]) -> Result<Vec<TaskRef>> {
        let mut cited = Vec::new();
        for name in names {
            let task = self.dependency(name).await.with_context(|| {
                format!("it comes after `{name}`, which is no task of this plan")
            })?;
            let reference = self.reference(task.id, task.opener);
            cited.extend((!cited.contains(&reference)).then_some(reference));
        }
        Ok(cited)
    }

    /// Like [`Mailbox::deliver`], with one try for all of them.
    pub async fn deliver_all(&self, sent: &[Sent]) -> Result<Vec<Delivery>> {
        let Some(last) = sent.last() else { return Ok(Vec::new()) };
        let general = match self.deliver(last).await? {
            Delivery::Queued(cause) => cause,
            _ => "the store is slow to answer".to_owned(),
        };
        let mut waiting: HashMap<_, _> =
            self.waiting()?.into_iter().map(|it| (it.file, (it.refused, it.cause))).collect();
        let delivery = |sent: &Sent| match waiting.remove(&sent.file) {
            None => Delivery::Published,
            Some((true, cause)) => Delivery::Refused(cause.unwrap_or_default()),
            Some((false, cause)) => Delivery::Queued(cause.unwrap_or_else(|| general.clone())),
        };
        Ok(sent.iter().map(delivery).collect())
    }
}

/// For each node, something for each task that it waits for.
type Edges<T> = Vec<Vec<T>>;

/// What the nodes wait for: other nodes by their positions, and the names that are no node's.
fn edges(nodes: &[Node]) -> Result<(Edges<usize>, Edges<String>)> {
    let mut positions = HashMap::new();
    for (at, Node { name, place, .. }) in nodes.iter().enumerate() {
        if let Some(first) = positions.insert(name.to_lowercase(), at) {
            bail!("{place}: that name is taken ({}); rename one of them", nodes[first].place);
        }
    }
    let edges_of = |node: &Node| {
        ensure_few(node.after.len()).with_context(|| node.place.clone())?;
        let (mut inner, mut outer) = (Vec::new(), Vec::new());
        for name in &node.after {
            match positions.get(&name.to_lowercase()) {
                Some(at) if inner.contains(at) => {}
                Some(&at) => inner.push(at),
                None => outer.push(name.clone()),
            }
        }
        Ok((inner, outer))
    };
    nodes.iter().map(edges_of).collect()
}

/// The nodes' positions as they are, except that each comes after those that it waits for.
fn order(nodes: &[Node], after: &Edges<usize>) -> Result<Vec<usize>> {
    let (mut order, mut is_placed) = (Vec::new(), vec![false; nodes.len()]);
    let mut is_seen = vec![false; nodes.len()];
    for start in 0..nodes.len() {
        // Each node on the path waits for the next.
        let mut path = Vec::from_iter((!is_placed[start]).then_some(start));
        while let Some(&at) = path.last() {
            is_seen[at] = true;
            let Some(&next) = after[at].iter().find(|&&next| !is_placed[next]) else {
                is_placed[at] = true;
                order.extend(path.pop());
                continue;
            };
            let cycle = || {
                let cycle = path.iter().skip_while(|&&it| it != next).chain([&next]);
                cycle.map(|&it| nodes[it].name.as_str()).collect::<Vec<_>>().join(" after ")
            };
            ensure!(
                !is_seen[next],
                "{}: it waits for itself ({}), so it could never start; remove one of those \
                 `after`s",
                nodes[next].place,
                cycle()
            );
            path.push(next);
        }
    }
    Ok(order)
}
