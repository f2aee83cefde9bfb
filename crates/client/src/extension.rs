//! Tidelog's own requests. Another broker gives [`Error::NotTidelog`].

use tidelog_wire::extension::{Call, ExtensionRequest, ExtensionResponse};

use crate::versions::Spoken;
use crate::{Client, Error, Result};

impl Spoken for ExtensionRequest {
    const NAME: &str = "Tidelog";
    const SPOKEN: std::ops::RangeInclusive<i16> = 0..=0;
}

impl Client {
    /// Asks whichever broker answers.
    pub async fn ask<C: Call>(&self, call: &C) -> Result<C::Reply> {
        let request = ExtensionRequest::new(call);
        self.retry(async || outcome::<C>(self.call_any(&request).await)).await
    }

    /// Asks the group's coordinator.
    pub async fn ask_about<C: Call>(&self, group: &str, call: &C) -> Result<C::Reply> {
        let request = ExtensionRequest::new(call);
        self.retry(async || outcome::<C>(self.call_coordinator(group, &request).await)).await
    }
}

fn outcome<C: Call>(reply: Result<ExtensionResponse>) -> Result<C::Reply> {
    let reply = reply.map_err(|error| match error {
        Error::Unsupported { address, api: ExtensionRequest::NAME } => Error::NotTidelog { address },
        other => other,
    })?;
    let outcome = reply.outcome::<C>().map_err(|reason| Error::Omitted(format!("the answer ({reason})")))?;
    outcome.map_err(|refusal| Error::Refused { code: refusal.code, message: Some(refusal.message) })
}
