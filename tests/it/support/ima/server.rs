//! The emulator on a loopback socket.

use std::net::{Ipv4Addr, TcpListener};
use std::thread::{self, JoinHandle};

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::response::Response;
use tokio::sync::oneshot;

use super::Emulator;

/// Stops listening and closes every connection when dropped.
pub struct Server {
    emulator: Emulator,
    url: String,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Server {
    /// A thread and runtime of its own let it serve blocking tests and ones with a paused clock.
    pub(super) fn start(emulator: Emulator) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a free loopback port");
        let url = format!("http://{}", listener.local_addr().expect("a bound socket"));
        emulator.service().origins.push(url.clone());

        let (stop, stopped) = oneshot::channel();
        let router = Router::new().fallback(answer).with_state(emulator.clone());
        let thread = thread::spawn(move || {
            run(listener, router, stopped).expect("the emulator's server starts");
        });
        Self { emulator, url, running: Some((stop, thread)) }
    }

    /// `http://127.0.0.1:<port>`, with no slash at the end.
    pub fn url(&self) -> String {
        self.url.clone()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            // A panic there has been printed already, and a second one here could abort the tests.
            let _ = thread.join();
        }
        let mut service = self.emulator.service();
        service.origins.retain(|origin| *origin != self.url);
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

async fn answer(State(emulator): State<Emulator>, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let Ok(body) = to_bytes(body, usize::MAX).await else {
        hang_up();
    };
    let response = emulator.handle(http::Request::from_parts(parts, body.into()));
    // Waiting after the effect is the harder case: a client that times out has changed something.
    let latency = emulator.service().options.latency;
    if !latency.is_zero() {
        tokio::time::sleep(latency).await;
    }
    response.unwrap_or_else(|| hang_up()).map(Body::from)
}

/// An axum handler cannot decline to answer. Unwinding ends the connection's task, which closes
/// the socket with nothing written, and unlike `panic!` it prints nothing.
fn hang_up() -> ! {
    std::panic::resume_unwind(Box::new("connection dropped on purpose"))
}
