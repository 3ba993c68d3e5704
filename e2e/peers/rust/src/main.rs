//! An agent and a client on the official Rust SDK. They are one program, which is quicker to build.

mod agent;
mod callbacks;
mod client;

use std::process::ExitCode;

const USAGE: &str = "usage: rust-sdk-peer agent | rust-sdk-peer client PROMPT -- COMMAND...";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let outcome = match arguments.as_slice() {
        ["agent"] => async_io::block_on(agent::serve()),
        ["client", prompt, "--", command @ ..] => async_io::block_on(client::ask(prompt, command)),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    if let Err(error) = outcome {
        eprintln!("{error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
