//! An agent on the official Rust SDK that answers `WORK COUNT` with COUNT chunks.

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::{ConnectionTo, schema as s};
use agent_client_protocol::{Agent, Client, Error, Result, Stdio, on_receive_request};

async fn play(
    request: s::PromptRequest,
    client: ConnectionTo<Client>,
) -> Result<s::PromptResponse> {
    let Some(s::ContentBlock::Text(work)) = request.prompt.first() else {
        return Err(Error::invalid_params());
    };
    let count = work.text.split(' ').nth(1).and_then(|n| n.parse().ok());
    for _ in 0..count.ok_or_else(Error::invalid_params)? {
        let chunk = s::ContentChunk::new("a few words ".into());
        let update = s::SessionUpdate::AgentMessageChunk(chunk);
        let session = request.session_id.clone();
        client.send_notification(s::SessionNotification::new(session, update))?;
    }
    Ok(s::PromptResponse::new(s::StopReason::EndTurn))
}

fn main() -> Result<()> {
    let agent = Agent
        .v1()
        .on_receive_request(
            async |_: s::InitializeRequest, responder, _| {
                responder.respond(s::InitializeResponse::new(ProtocolVersion::V1))
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |_: s::NewSessionRequest, responder, _| {
                responder.respond(s::NewSessionResponse::new("session"))
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: s::PromptRequest, responder, client| {
                responder.respond_with_result(play(request, client).await)
            },
            on_receive_request!(),
        );
    async_io::block_on(agent.connect_to(Stdio::new()))
}
