//! An HTTP server on a loopback socket.

use std::net::{Ipv4Addr, TcpListener};
use std::thread::{self, JoinHandle};

use axum::Router;
use tokio::sync::oneshot;

/// Stops listening and closes every connection when dropped.
pub struct Listener {
    /// `http://127.0.0.1:<port>`, with no slash at the end.
    pub url: String,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Listener {
    /// A thread and runtime of its own let it serve blocking tests and ones with a paused clock.
    pub fn start(router: Router) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a free loopback port");
        let url = format!("http://{}", listener.local_addr().expect("a bound socket"));
        let (stop, stopped) = oneshot::channel();
        let thread =
            thread::spawn(move || run(listener, router, stopped).expect("the server starts"));
        Self { url, running: Some((stop, thread)) }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            // A panic there has been printed already, and a second one here could abort the tests.
            let _ = thread.join();
        }
    }
}

fn run(
    listener: TcpListener,
    router: Router,
    stopped: oneshot::Receiver<()>,
) -> std::io::Result<()> {
    listener.set_nonblocking(true)?;
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build()?.block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        tokio::spawn(axum::serve(listener, router).into_future());
        let _ = stopped.await;
        Ok(())
    })
}
