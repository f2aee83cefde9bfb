//! Changing client quotas.

use tidelog_wire::ErrorCode;

use super::{Controller, Decision, refuse};
use crate::Record;
use crate::quotas::{Entity, Measure, Who};

/// Every node holds them in memory, and every snapshot repeats them.
const MAX_ENTITIES: usize = 100_000;
const MAX_NAME_BYTES: usize = 1024;

impl Controller {
    pub(super) fn set_quotas(
        &mut self,
        entity: Entity,
        edits: &[(Measure, Option<f64>)],
        validate_only: bool,
    ) -> Decision {
        let quotas = self.image.quotas();
        let before = quotas.get(&entity).cloned().unwrap_or_default();
        let mut rates = before.clone();
        for &(measure, rate) in edits {
            let is_whole =
                |rate: f64| measure == Measure::RequestTime || rate.fract() == 0.0 && rate <= i64::MAX as f64;
            match rate {
                None => _ = rates.remove(&measure),
                Some(rate) if rate > 0.0 && rate.is_finite() && is_whole(rate) => {
                    _ = rates.insert(measure, rate)
                }
                Some(rate) => {
                    let kind = if measure == Measure::RequestTime { "number" } else { "whole number" };
                    let message = format!("{} must be a {kind} above 0, not {rate}.", measure.key());
                    return refuse(ErrorCode::InvalidRequest, message);
                }
            }
        }
        if [&entity.user, &entity.client]
            .iter()
            .any(|who| matches!(who, Who::Named(name) if name.len() > MAX_NAME_BYTES))
        {
            return refuse(
                ErrorCode::InvalidRequest,
                format!("A name in a quota has at most {MAX_NAME_BYTES} bytes."),
            );
        }
        if before.is_empty() && !rates.is_empty() && quotas.len() >= MAX_ENTITIES {
            return refuse(
                ErrorCode::PolicyViolation,
                format!("{MAX_ENTITIES} users and clients have quotas already."),
            );
        }
        if rates != before && !validate_only {
            self.record(Record::QuotasSet(entity, rates));
        }
        Ok(())
    }
}
