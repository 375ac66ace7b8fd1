//! An MCP server on stdin and stdout. Its results show which keys it was given.

#[path = "../it/support/mcp_server.rs"]
mod mcp_server;

fn main() {
    let keys = ["OFFICE_KEY", "OPENAI_API_KEY"].map(|name| std::env::var(name).unwrap_or_default());
    for line in std::io::stdin().lines().map_while(Result::ok) {
        let request = serde_json::from_str(&line).expect("a line of JSON");
        if let Some(answer) = mcp_server::answer(&request, &format!("[{}]", keys.concat())) {
            println!("{answer}");
        }
    }
}
