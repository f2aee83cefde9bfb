//! The watched cluster, as the sampler and the HTTP routes see it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tidelog_client::Client;
use tidelog_lag::alerts::{AlertAction, Alerts, Book, Change, Notes, Rule};
use tidelog_lag::{Cluster, History, Node, Report, Selection, Topic, TopicPartition};
use tidelog_watch::{Subject, Survey, Watch, replace_file};
use tidelog_web::{Answer, Scope};
use tidelog_wire::extension::skips::Skip;
use tidelog_wire::{BrokerId, ErrorCode, Refusal};

use crate::output::inert;
use crate::outside::Outside;

const ALERTS_FILE: &str = "alerts.json";

pub struct Monitor {
    pub watch: Watch,
    client: Client,
    outside: tokio::sync::Mutex<Outside>,
    notes: Mutex<Arc<Notes>>,
    notes_path: PathBuf,
    /// Why the last look at the cluster failed.
    trouble: Mutex<Option<String>>,
}

pub struct Source(pub Arc<Monitor>);

impl Monitor {
    /// The incidents of earlier runs go on, under the rules of this one.
    pub fn open(client: Client, watch: Watch, rules: &[Rule], data_dir: &Path) -> Self {
        let notes_path = data_dir.join(ALERTS_FILE);
        let read = std::fs::read(&notes_path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
        let mut notes: Notes = read.unwrap_or_else(|error| {
            if error.kind() != ErrorKind::NotFound {
                tracing::warn!(
                    "alerts may fire again, because {} cannot be read: {error}",
                    notes_path.display()
                );
            }
            Notes::new()
        });
        let stored = Book::read(notes.clone().into());
        stored.rules.iter().for_each(|rule| stored.set_rule(&rule.name, None).apply(&mut notes));
        rules.iter().for_each(|rule| Book::default().set_rule(&rule.name, Some(rule)).apply(&mut notes));
        let outside = Outside::new(client.clone(), true).into();
        Self { watch, client, outside, notes: Mutex::new(notes.into()), notes_path, trouble: None.into() }
    }

    pub fn trouble(&self) -> Option<String> {
        self.trouble.lock().clone()
    }
}

impl Subject for Monitor {
    async fn survey(&self) -> Survey {
        let survey = self.outside.lock().await.survey(None).await.map_err(|error| error.to_string());
        let trouble = survey.as_ref().err().map(|why| inert(why).into_owned());
        match (std::mem::replace(&mut *self.trouble.lock(), trouble.clone()), &trouble) {
            (None, Some(why)) => tracing::warn!("the cluster cannot be read: {why}"),
            (Some(_), None) => tracing::info!("the cluster can be read again"),
            _ => {}
        }
        survey.unwrap_or_else(|why| Survey { gaps: vec![why], ..Survey::default() })
    }

    fn share_of(_: &str, _: usize) -> usize {
        0
    }

    fn notes(&self) -> Arc<Notes> {
        self.notes.lock().clone()
    }

    /// A disk that fails is no reason to hold an alert back.
    async fn store(&self, changes: Vec<Change>) -> Result<(), Refusal> {
        changes.into_iter().for_each(|change| change.apply(Arc::make_mut(&mut self.notes.lock())));
        let (path, notes) = (self.notes_path.clone(), self.notes());
        let save = move || {
            let saved =
                serde_json::to_vec(&notes).map_err(Into::into).and_then(|json| replace_file(&path, &json));
            saved.unwrap_or_else(|error| tracing::warn!("cannot save {}: {error}", path.display()));
        };
        let _ = tokio::task::spawn_blocking(save).await;
        Ok(())
    }
}

impl Source {
    /// What cannot be read just now is left out, so that the metrics can still say so.
    async fn describe(&self) -> Cluster {
        let monitor = &*self.0;
        monitor.watch.snapshot(monitor).await;
        if monitor.trouble().is_some() {
            return Cluster::default();
        }
        let nodes = monitor.client.known_brokers().into_iter().map(|(broker, controller)| Node {
            id: broker.id.0,
            address: broker.address.to_string(),
            active: true,
            controller,
            load: None,
        });
        let outside = monitor.outside.lock().await;
        let ids = |nodes: &[BrokerId]| nodes.iter().map(|id| id.0).collect();
        let topics = outside.topics.iter().map(|topic| {
            let logs = topic.partitions.iter().zip(&outside.logs[&*topic.name].partitions);
            let partitions = logs.map(|(partition, log)| TopicPartition {
                partition: partition.index,
                leader: partition.leader.map(|leader| leader.0),
                replicas: ids(&partition.replicas),
                in_sync: ids(&partition.in_sync),
                start: log.bounds.map(|bounds| bounds.start.0),
                end: log.bounds.map(|bounds| bounds.end.0),
                size_bytes: None,
            });
            Topic {
                topic: topic.name.as_str().into(),
                internal: topic.internal,
                partitions: partitions.collect(),
            }
        });
        Cluster { nodes: nodes.collect(), topics: topics.collect() }
    }
}

impl tidelog_web::Source for Source {
    fn node_id(&self) -> Option<i32> {
        None
    }

    fn lag(&self, selection: Selection, _: Scope) -> Answer<'_, Report> {
        Box::pin(
            async move { Ok(self.0.watch.snapshot_for(&selection, &*self.0).await.report.page(&selection)) },
        )
    }

    fn history(&self, group: String) -> Answer<'_, History> {
        Box::pin(async move { Ok(self.0.watch.history(&group).await) })
    }

    fn skips(&self, _: Option<String>) -> Answer<'_, Vec<Skip>> {
        let cause = "only a Tidelog keeps a ledger of skips; see `lost` and `last_skip` in /api/v1/lag";
        Box::pin(std::future::ready(Err(Refusal::new(ErrorCode::ResourceNotFound, cause))))
    }

    fn cluster(&self, _: Scope) -> Answer<'_, Cluster> {
        Box::pin(async { Ok(self.describe().await) })
    }

    fn alerts(&self, _: Scope) -> Answer<'_, Alerts> {
        let mut alerts = self.0.watch.stored_alerts(&*self.0);
        alerts.merge(self.0.watch.own_alerts());
        Box::pin(std::future::ready(Ok(alerts)))
    }

    fn act(&self, action: AlertAction) -> Answer<'_, ()> {
        Box::pin(async {
            if !matches!(action, AlertAction::Test(_)) {
                let cause = "a monitor's rules are those in its --rules file; change that and start it again";
                return Err(Refusal::new(ErrorCode::InvalidRequest, cause));
            }
            self.0.watch.act(&*self.0, action).await
        })
    }
}
