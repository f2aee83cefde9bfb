//! SASL's two requests, on a connection that has no login under way. Logging in is the connection's business.

use kafka_protocol::messages::{SaslAuthenticateResponse, SaslHandshakeResponse};
use tidelog_wire::ErrorCode;

use super::fields::text;

pub fn handshake_out_of_turn() -> SaslHandshakeResponse {
    SaslHandshakeResponse::default().with_error_code(ErrorCode::IllegalSaslState.code())
}

pub fn authenticate_out_of_turn() -> SaslAuthenticateResponse {
    SaslAuthenticateResponse::default()
        .with_error_code(ErrorCode::IllegalSaslState.code())
        .with_error_message(Some(text("No login is under way on this connection.")))
}
