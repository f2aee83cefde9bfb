//! Changing the settings of topics, groups and brokers.

use serde::{Deserialize, Serialize};
use tidelog_wire::ErrorCode;

use super::{Controller, Decision, refuse};
use crate::settings::{self, Layers, Values};
use crate::{Record, Resource};

/// Every node keeps them all in memory.
const MAX_GROUPS_WITH_SETTINGS: usize = 100_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConfigEdit {
    Set(String),
    Delete,
    Append(String),
    Subtract(String),
}

impl Controller {
    pub(super) fn configure(
        &mut self,
        resource: Resource,
        edits: Vec<(String, ConfigEdit)>,
        from_scratch: bool,
        validate_only: bool,
    ) -> Decision {
        let before = self.image.settings_of(&resource).ok_or(ErrorCode::UnknownTopicOrPartition)?;
        let mut values = if from_scratch { Values::new() } else { before.clone() };
        for (name, edit) in edits {
            let value = match edit {
                ConfigEdit::Set(value) => Some(value),
                ConfigEdit::Delete => None,
                ConfigEdit::Append(items) => Some(edit_list(&values, &name, &items, true)?),
                ConfigEdit::Subtract(items) => Some(edit_list(&values, &name, &items, false)?),
            };
            match value {
                Some(value) => values.insert(name, value),
                None => values.remove(&name),
            };
        }
        match &resource {
            Resource::Topic(_) => settings::check_topic(&values, self.layers())?,
            Resource::Group(_)
                if before.is_empty() && self.image.group_settings().len() >= MAX_GROUPS_WITH_SETTINGS =>
            {
                refuse(
                    ErrorCode::PolicyViolation,
                    format!("At most {MAX_GROUPS_WITH_SETTINGS} groups can have settings."),
                )?
            }
            Resource::Group(_) => settings::check_group(&values, self.layers())?,
            Resource::Broker(id) if !self.image.brokers().contains_key(id) => {
                refuse(ErrorCode::InvalidRequest, format!("There is no broker {id}."))?
            }
            Resource::Broker(_) => {
                settings::check_dynamic(&values, Layers { broker: Some(&values), ..self.layers() })?
            }
            Resource::AllBrokers => {
                settings::check_dynamic(&values, Layers { all_brokers: Some(&values), ..self.layers() })?
            }
        }
        if validate_only || values == *before {
            return Ok(());
        }
        self.record(Record::Configured(resource.clone(), values));

        // The in-sync minimum, durability and unclean elections follow from settings.
        let affected: Vec<_> = match &resource {
            Resource::Topic(name) => self.image.topic_named(name).into_iter().collect(),
            Resource::Group(_) => Vec::new(),
            _ => self.image.topics().collect(),
        };
        let ids: Vec<_> =
            affected.iter().flat_map(|topic| topic.each_partition()).map(|(id, _)| id).collect();
        ids.into_iter().for_each(|id| self.change(id, |_| {}));
        Ok(())
    }
}

fn edit_list(values: &Values, name: &str, items: &str, append: bool) -> Decision<String> {
    let Some(setting) = settings::find(name).filter(|setting| setting.kind.is_list()) else {
        return refuse(ErrorCode::InvalidConfig, format!("{name} is not a setting that holds a list."));
    };
    let current = values.get(name).map(String::as_str).or(setting.default).unwrap_or_default();
    settings::check_length(name, items)?;
    let mut list: Vec<_> = settings::items(current).collect();
    for item in settings::items(items) {
        if !append {
            list.retain(|kept| *kept != item);
        } else if !list.contains(&item) {
            list.push(item);
        }
    }
    Ok(list.join(","))
}
