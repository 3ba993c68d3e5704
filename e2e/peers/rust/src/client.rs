//! Prints the agent's reply, allows what it asks, and fails unless the turn ends with `end_turn`.

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::{ConnectionTo, schema as s};
use agent_client_protocol::{AcpAgent, Agent, Client, Error, Result};
use agent_client_protocol::{on_receive_notification, on_receive_request};

pub async fn ask(prompt: &str, command: &[&str]) -> Result<()> {
    let stop_reason = Client
        .v1()
        .on_receive_notification(
            async |notification: s::SessionNotification, _| {
                if let s::SessionUpdate::AgentMessageChunk(chunk) = notification.update
                    && let s::ContentBlock::Text(content) = chunk.content
                {
                    print!("{}", content.text);
                }
                Ok(())
            },
            on_receive_notification!(),
        )
        .on_receive_request(
            async |request: s::RequestPermissionRequest, responder, _| {
                responder.respond_with_result(allow(request))
            },
            on_receive_request!(),
        )
        .connect_with(AcpAgent::from_args(command)?, async |agent| {
            take_turn(agent, prompt).await
        })
        .await?;
    println!();
    match stop_reason {
        s::StopReason::EndTurn => Ok(()),
        other => Err(Error::internal_error().data(format!("stopped: {other:?}"))),
    }
}

fn allow(request: s::RequestPermissionRequest) -> Result<s::RequestPermissionResponse> {
    let option = request
        .options
        .into_iter()
        .find(|option| option.kind == s::PermissionOptionKind::AllowOnce)
        .ok_or_else(Error::invalid_params)?;
    let selected = s::SelectedPermissionOutcome::new(option.option_id);
    let outcome = s::RequestPermissionOutcome::Selected(selected);
    Ok(s::RequestPermissionResponse::new(outcome))
}

async fn take_turn(agent: ConnectionTo<Agent>, prompt: &str) -> Result<s::StopReason> {
    let info = s::Implementation::new("rust-sdk-client", "1.0.0");
    let greeting = s::InitializeRequest::new(ProtocolVersion::V1).client_info(info);
    agent.send_request(greeting).block_task().await?;
    let cwd = std::env::current_dir().map_err(Error::into_internal_error)?;
    let opening = s::NewSessionRequest::new(cwd);
    let session = agent.send_request(opening).block_task().await?;
    let turn = s::PromptRequest::new(session.session_id, vec![prompt.into()]);
    Ok(agent.send_request(turn).block_task().await?.stop_reason)
}
