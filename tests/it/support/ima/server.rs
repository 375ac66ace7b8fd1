//! The emulator on a loopback socket.

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::response::Response;

use super::super::listener::Listener;
use super::Emulator;

/// Stops listening and closes every connection when dropped.
pub struct Server {
    emulator: Emulator,
    listener: Listener,
}

impl Server {
    pub(super) fn start(emulator: Emulator) -> Self {
        let listener = Listener::start(Router::new().fallback(answer).with_state(emulator.clone()));
        emulator.service().origins.push(listener.url.clone());
        Self { emulator, listener }
    }

    /// `http://127.0.0.1:<port>`, with no slash at the end.
    pub fn url(&self) -> String {
        self.listener.url.clone()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.emulator.service().origins.retain(|origin| *origin != self.listener.url);
    }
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
