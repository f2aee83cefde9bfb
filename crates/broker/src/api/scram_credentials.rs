//! DescribeUserScramCredentials and AlterUserScramCredentials.

use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse, DescribeUserScramCredentialsRequest,
    DescribeUserScramCredentialsResponse,
};
use kafka_protocol::protocol::StrBytes;
use tidelog_access::{Credential, Hash, Salted};
use tidelog_cluster::{AccessChange, Command};
use tidelog_wire::{ErrorCode, Refusal};

use super::acls::check_count;
use super::fields::{code_and_message, drop_repeats, text};
use crate::node::Node;

/// Of a name, and of a salt. Both must fit in a login's small messages.
const MAX_BYTES: usize = 1024;

fn refuse_repeat(is_repeated: bool) -> Result<(), Refusal> {
    let refusal =
        || Refusal::new(ErrorCode::DuplicateResource, "The request names this user more than once.");
    if is_repeated { Err(refusal()) } else { Ok(()) }
}

fn unacceptable<T>(message: String) -> Result<T, Refusal> {
    Err(Refusal::new(ErrorCode::UnacceptableCredential, message))
}

pub fn describe(
    node: &Node,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let users = node.catalog.read().image.users().clone();
    let mut names = Vec::from_iter(request.users.into_iter().flatten().map(|user| user.name));
    let repeated = drop_repeats(&mut names, Clone::clone);
    if names.is_empty() {
        names.extend(users.keys().map(text::<StrBytes>));
    }
    let results = names.into_iter().map(|name| {
        let unknown = || Refusal::new(ErrorCode::ResourceNotFound, "There is no such user.");
        let found =
            refuse_repeat(repeated.contains(&name)).and_then(|()| users.get(&*name).ok_or_else(unknown));
        let (code, message) = code_and_message(&found);
        let credentials = found.iter().flat_map(|all| &all.0).map(|(hash, credential)| {
            CredentialInfo::default()
                .with_mechanism(*hash as i8)
                .with_iterations(credential.iterations as i32)
        });
        DescribeUserScramCredentialsResult::default()
            .with_user(name)
            .with_error_code(code)
            .with_error_message(message)
            .with_credential_infos(credentials.collect())
    });
    DescribeUserScramCredentialsResponse::default().with_results(results.collect())
}

pub async fn alter(
    node: &Node,
    request: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let deletions = request.deletions.iter().map(|it| (&it.name, it.mechanism, None));
    let mut changes = Vec::from_iter(
        deletions.chain(request.upsertions.iter().map(|it| (&it.name, it.mechanism, Some(it)))),
    );
    let repeated = drop_repeats(&mut changes, |(name, ..)| *name);
    let commands = changes.iter().map(|&(name, mechanism, new)| {
        check_count(changes.len()).and(refuse_repeat(repeated.contains(name)))?;
        if name.is_empty() || name.len() > MAX_BYTES {
            return unacceptable(format!("A user's name has 1 to {MAX_BYTES} bytes."));
        }
        let unknown =
            || Refusal::new(ErrorCode::UnsupportedSaslMechanism, "There is no such SCRAM mechanism.");
        let hash = Hash::from_code(mechanism).ok_or_else(unknown)?;
        let new = new.map(|new| credential(hash, new)).transpose()?;
        Ok(Command::Access(AccessChange::SetCredential(name.to_string(), hash, new)))
    });
    let verdicts = node.control.run_accepted(commands.collect()).await;
    let results = changes.iter().zip(&verdicts).map(|((name, ..), verdict)| {
        let (code, message) = code_and_message(verdict);
        let result = AlterUserScramCredentialsResult::default().with_user((*name).clone());
        result.with_error_code(code).with_error_message(message)
    });
    AlterUserScramCredentialsResponse::default().with_results(results.collect())
}

fn credential(hash: Hash, new: &ScramCredentialUpsertion) -> Result<Credential, Refusal> {
    let Some(iterations) = u32::try_from(new.iterations).ok().filter(|it| Salted::ITERATIONS.contains(it))
    else {
        let (least, most) = Salted::ITERATIONS.into_inner();
        return unacceptable(format!("The iterations must be from {least} to {most}."));
    };
    if new.salt.len() > MAX_BYTES {
        return unacceptable(format!("A salt has at most {MAX_BYTES} bytes."));
    }
    Ok(Salted { hash, salt: new.salt.to_vec(), iterations, password: new.salted_password.to_vec() }
        .credential())
}
