//! A minimal client on the official Rust SDK.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::{ConnectionTo, schema as s};
use agent_client_protocol::{AcpAgent, Agent, Client, Result, on_receive_notification};
use rustix::time::{ClockId, clock_gettime};

static UPDATES: AtomicU64 = AtomicU64::new(0);

fn cpu_seconds() -> f64 {
    let used = clock_gettime(ClockId::ProcessCPUTime);
    used.tv_sec as f64 + used.tv_nsec as f64 / 1e9
}

async fn measure(agent: ConnectionTo<Agent>, text: &str, prompts: u64) -> Result<()> {
    let greeting = s::InitializeRequest::new(ProtocolVersion::V1);
    agent.send_request(greeting).block_task().await?;
    let opening = s::NewSessionRequest::new("/");
    let session = agent.send_request(opening).block_task().await?;
    let (cpu, wall) = (cpu_seconds(), Instant::now());
    for _ in 0..prompts {
        let turn = s::PromptRequest::new(session.session_id.clone(), vec![text.into()]);
        // The SDK handles messages in order, so a turn's updates are counted before it ends.
        agent.send_request(turn).block_task().await?;
    }
    let (cpu, wall) = (cpu_seconds() - cpu, wall.elapsed().as_secs_f64());
    println!("{} {cpu} {wall}", UPDATES.load(Relaxed));
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, text, prompts, _expected, command @ ..] = arguments.as_slice() else {
        panic!("usage: bench-client TEXT PROMPTS UPDATES AGENT...");
    };
    let prompts = prompts.parse().expect("PROMPTS must be a number");
    let slow = text.starts_with("flood");
    let client = Client.v1().on_receive_notification(
        async |_: s::SessionNotification, _| {
            let taken = UPDATES.fetch_add(1, Relaxed) + 1;
            if slow && taken.is_multiple_of(20) {
                async_io::Timer::after(Duration::from_millis(1)).await;
            }
            Ok(())
        },
        on_receive_notification!(),
    );
    let process = AcpAgent::from_args(command)?;
    async_io::block_on(
        client.connect_with(process, async |agent| measure(agent, text, prompts).await),
    )
}
