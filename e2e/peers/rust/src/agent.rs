//! An agent with every method of ACP v1. It behaves as python_agent.py does.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::UNIX_EPOCH;

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::{ConnectionTo, Responder, schema as s};
use agent_client_protocol::{Agent, Client, Error, Result, Stdio};
use agent_client_protocol::{on_receive_notification, on_receive_request};
use serde_json::{Value, json};

use crate::callbacks;

const MODES: [&str; 2] = ["plain", "loud"];

static SESSIONS: Mutex<BTreeMap<String, Session>> = Mutex::new(BTreeMap::new());

struct Session {
    cwd: PathBuf,
    mode: String,
    replies: Vec<String>,
    /// The unanswered prompt `wait`, if there is one.
    waiting: Option<Responder>,
}

impl Session {
    fn modes(&self) -> s::SessionModeState {
        let modes = MODES.map(|mode| s::SessionMode::new(mode, mode));
        s::SessionModeState::new(self.mode.clone(), modes.into())
    }

    fn options(&self) -> Vec<s::SessionConfigOption> {
        let choices = Vec::from(MODES.map(|mode| s::SessionConfigSelectOption::new(mode, mode)));
        let option = s::SessionConfigOption::select("mode", "Mode", self.mode.clone(), choices);
        vec![option]
    }

    fn cancel(&mut self) -> Result<()> {
        let cancelled = json!(s::PromptResponse::new(s::StopReason::Cancelled));
        let waiting = self.waiting.take();
        waiting.map_or(Ok(()), |prompt| prompt.respond(cancelled))
    }
}

pub async fn serve() -> Result<()> {
    Agent
        .v1()
        .on_receive_request(
            async |request: s::ClientRequest, responder, client| match request {
                s::ClientRequest::PromptRequest(prompt) => start_turn(prompt, responder, client),
                other => responder.respond_with_result(answer(other, &client)),
            },
            on_receive_request!(),
        )
        .on_receive_notification(
            async |cancel: s::CancelNotification, _| {
                with_session(&cancel.session_id, Session::cancel)
            },
            on_receive_notification!(),
        )
        .connect_to(Stdio::new())
        .await
}

fn answer(request: s::ClientRequest, client: &ConnectionTo<Client>) -> Result<Value> {
    use s::ClientRequest::*;

    match request {
        InitializeRequest(_) => Ok(json!(greeting())),
        AuthenticateRequest(_) => Ok(json!(s::AuthenticateResponse::new())),
        LogoutRequest(_) => Ok(json!(s::LogoutResponse::new())),
        NewSessionRequest(request) => {
            let now = UNIX_EPOCH.elapsed().map_err(Error::into_internal_error)?;
            let id = s::SessionId::new(now.as_nanos().to_string());
            open(&id, request.cwd);
            with_session(&id, |session| {
                let made = s::NewSessionResponse::new(id.clone()).modes(session.modes());
                Ok(json!(made.config_options(session.options())))
            })
        }
        LoadSessionRequest(request) => {
            open(&request.session_id, request.cwd);
            with_session(&request.session_id, |session| {
                for reply in &session.replies {
                    say(client, &request.session_id, reply)?;
                }
                let loaded = s::LoadSessionResponse::new().modes(session.modes());
                Ok(json!(loaded.config_options(session.options())))
            })
        }
        ResumeSessionRequest(request) => {
            open(&request.session_id, request.cwd);
            with_session(&request.session_id, |session| {
                let resumed = s::ResumeSessionResponse::new().modes(session.modes());
                Ok(json!(resumed.config_options(session.options())))
            })
        }
        ListSessionsRequest(_) => {
            let sessions = SESSIONS.lock().unwrap();
            let listed = sessions
                .iter()
                .map(|(id, session)| s::SessionInfo::new(id.clone(), &session.cwd));
            Ok(json!(s::ListSessionsResponse::new(listed.collect())))
        }
        CloseSessionRequest(request) => {
            with_session(&request.session_id, Session::cancel)?;
            Ok(json!(s::CloseSessionResponse::new()))
        }
        DeleteSessionRequest(request) => {
            SESSIONS.lock().unwrap().remove(&*request.session_id.0);
            Ok(json!(s::DeleteSessionResponse::new()))
        }
        SetSessionModeRequest(request) => with_session(&request.session_id, |session| {
            session.mode = request.mode_id.to_string();
            Ok(json!(s::SetSessionModeResponse::new()))
        }),
        SetSessionConfigOptionRequest(request) => with_session(&request.session_id, |session| {
            let mode = request.value.as_value_id();
            session.mode = mode.ok_or_else(Error::invalid_params)?.to_string();
            let options = session.options();
            Ok(json!(s::SetSessionConfigOptionResponse::new(options)))
        }),
        ExtMethodRequest(request) if &*request.method == "_echo" => Ok(json!(*request.params)),
        _ => Err(Error::method_not_found()),
    }
}

fn greeting() -> s::InitializeResponse {
    let sessions = s::SessionCapabilities::new()
        .list(s::SessionListCapabilities::new())
        .delete(s::SessionDeleteCapabilities::new())
        .resume(s::SessionResumeCapabilities::new())
        .close(s::SessionCloseCapabilities::new());
    let capabilities = s::AgentCapabilities::new()
        .load_session(true)
        .session_capabilities(sessions)
        .auth(s::AgentAuthCapabilities::new().logout(s::LogoutCapabilities::new()));
    let login = s::AuthMethod::Agent(s::AuthMethodAgent::new("none", "No login"));
    s::InitializeResponse::new(ProtocolVersion::V1)
        .agent_info(s::Implementation::new("rust-sdk-agent", "1.0.0"))
        .auth_methods(vec![login])
        .agent_capabilities(capabilities)
}

fn start_turn(
    request: s::PromptRequest,
    responder: Responder,
    client: ConnectionTo<Client>,
) -> Result<()> {
    let id = request.session_id;
    let texts = request.prompt.into_iter().filter_map(|block| match block {
        s::ContentBlock::Text(content) => Some(content.text),
        _ => None,
    });
    let text: String = texts.collect();
    if text == "wait" {
        return with_session(&id, |session| {
            session.waiting = Some(responder);
            say(&client, &id, "waiting")
        });
    }
    // The SDK reads no further message until a handler returns, not even the answer to a callback.
    // So the turn is a task of its own.
    client
        .clone()
        .spawn(async move { responder.respond_with_result(reply_to(text, &id, &client).await) })
}

async fn reply_to(text: String, id: &s::SessionId, client: &ConnectionTo<Client>) -> Result<Value> {
    let mut reply = text;
    if reply == "callbacks" {
        let note = with_session(id, |session| Ok(session.cwd.join("note.txt")))?;
        reply = callbacks::make_all(client, id, &note).await.to_string();
    }
    with_session(id, |session| {
        if session.mode == "loud" {
            reply = reply.to_uppercase();
        }
        say(client, id, &reply)?;
        session.replies.push(reply);
        Ok(json!(s::PromptResponse::new(s::StopReason::EndTurn)))
    })
}

fn say(client: &ConnectionTo<Client>, id: &s::SessionId, text: &str) -> Result<()> {
    let update = s::SessionUpdate::AgentMessageChunk(s::ContentChunk::new(text.into()));
    client.send_notification(s::SessionNotification::new(id.clone(), update))
}

/// Creates the session, unless it exists.
fn open(id: &s::SessionId, cwd: PathBuf) {
    let mut sessions = SESSIONS.lock().unwrap();
    sessions.entry(id.to_string()).or_insert(Session {
        cwd,
        mode: "plain".into(),
        replies: Vec::new(),
        waiting: None,
    });
}

fn with_session<T>(id: &s::SessionId, act: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
    let mut sessions = SESSIONS.lock().unwrap();
    act(sessions.get_mut(&*id.0).ok_or_else(Error::invalid_params)?)
}
