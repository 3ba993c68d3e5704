//! Makes every client callback, advertised or not, and notes how each went.

use std::path::Path;

use agent_client_protocol::v1::{ConnectionTo, schema as s};
use agent_client_protocol::{Client, JsonRpcRequest};
use serde_json::{Map, Value, json};

struct Attempts<'a> {
    client: &'a ConnectionTo<Client>,
    outcomes: Map<String, Value>,
}

impl Attempts<'_> {
    /// Sends `request`, and notes under `name` what `pick` takes from the response, or the error.
    async fn make<Request: JsonRpcRequest>(
        &mut self,
        name: &str,
        request: Request,
        pick: fn(&Request::Response) -> Value,
    ) -> Option<Request::Response> {
        let response = self.client.send_request(request).block_task().await;
        let outcome = match &response {
            Ok(response) => pick(response),
            Err(error) => json!(format!("error {}", error.code.value())),
        };
        self.outcomes.insert(name.into(), outcome);
        response.ok()
    }
}

/// The outcome of each callback, by name, as a JSON object. The file callbacks use `path`.
pub async fn make_all(client: &ConnectionTo<Client>, session: &s::SessionId, path: &Path) -> Value {
    let id = || session.clone();
    let outcomes = Map::new();
    let mut attempts = Attempts { client, outcomes };

    let permission = permission_to_edit(id(), path);
    attempts.make("permission", permission, chosen).await;
    let write = s::WriteTextFileRequest::new(id(), path, "héllo\n");
    attempts.make("write", write, ok).await;
    let read = s::ReadTextFileRequest::new(id(), path);
    attempts.make("read", read, |r| json!(r.content)).await;

    let create = s::CreateTerminalRequest::new(id(), "echo").args(vec!["hi".into()]);
    let made = attempts.make("create", create, ok).await;
    let terminal = made.map_or("missing".into(), |made| made.terminal_id);
    let wait = s::WaitForTerminalExitRequest::new(id(), terminal.clone());
    attempts.make("wait", wait, exit_code).await;
    let output = s::TerminalOutputRequest::new(id(), terminal.clone());
    attempts.make("output", output, |r| json!(r.output)).await;
    let kill = s::KillTerminalRequest::new(id(), terminal.clone());
    attempts.make("kill", kill, ok).await;
    let release = s::ReleaseTerminalRequest::new(id(), terminal);
    attempts.make("release", release, ok).await;

    let fields = s::ElicitationSchema::new().string("name", false);
    let form = s::ElicitationFormMode::new(s::ElicitationSessionScope::new(id()), fields);
    let elicit = s::CreateElicitationRequest::new(form, "Your name?");
    attempts.make("elicit", elicit, action).await;
    attempts.outcomes.into()
}

fn permission_to_edit(session: s::SessionId, path: &Path) -> s::RequestPermissionRequest {
    let fields = s::ToolCallUpdateFields::new()
        .title("Write a note")
        .kind(s::ToolKind::Edit)
        .locations(vec![s::ToolCallLocation::new(path)]);
    let options = vec![
        s::PermissionOption::new("reject", "No", s::PermissionOptionKind::RejectOnce),
        s::PermissionOption::new("allow", "Yes", s::PermissionOptionKind::AllowOnce),
    ];
    s::RequestPermissionRequest::new(session, s::ToolCallUpdate::new("note", fields), options)
}

fn ok<Response>(_: &Response) -> Value {
    json!("ok")
}

fn chosen(response: &s::RequestPermissionResponse) -> Value {
    match &response.outcome {
        s::RequestPermissionOutcome::Selected(selected) => json!(selected.option_id),
        _ => json!("cancelled"),
    }
}

fn exit_code(response: &s::WaitForTerminalExitResponse) -> Value {
    json!(response.exit_status.exit_code)
}

fn action(response: &s::CreateElicitationResponse) -> Value {
    json!(response)["action"].take()
}
