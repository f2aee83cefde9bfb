//! Builds the API's router and its OpenAPI description together.

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::{MethodRouter, get};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use crate::reply::{self, Problem};

const PREFIX: &str = "/api/v1";

/// Schemas are made only when the description is asked for.
type Describe = fn(&mut SchemaGenerator) -> schemars::Schema;

#[derive(Default)]
pub(crate) struct Api {
    router: Router,
    operations: Vec<Operation>,
}

pub(crate) struct Operation {
    method: &'static str,
    path: String,
    summary: &'static str,
    query: Vec<(&'static str, &'static str, Describe)>,
    request: Option<Describe>,
    response: Option<Describe>,
}

impl Api {
    pub fn route(
        &mut self,
        method: &'static str,
        path: &str,
        handler: MethodRouter,
        summary: &'static str,
    ) -> &mut Operation {
        let path = format!("{PREFIX}{path}");
        self.router = std::mem::take(&mut self.router).route(&path, handler);
        self.operations.push_mut(Operation {
            method,
            path,
            summary,
            query: Vec::new(),
            request: None,
            response: None,
        })
    }

    pub fn finish(self) -> Router {
        let operations = Arc::new(self.operations);
        let description =
            get(move || std::future::ready(reply::json(StatusCode::OK, &describe(&operations))));
        let paths = ["", "/", "/openapi.json"].map(|path| format!("{PREFIX}{path}"));
        paths.iter().fold(self.router, |router, path| router.route(path, description.clone()))
    }
}

impl Operation {
    pub fn query<T: JsonSchema>(&mut self, name: &'static str, description: &'static str) -> &mut Self {
        self.query.push((name, description, SchemaGenerator::subschema_for::<T>));
        self
    }

    pub fn takes<T: JsonSchema>(&mut self) -> &mut Self {
        self.request = Some(SchemaGenerator::subschema_for::<T>);
        self
    }

    pub fn gives<T: JsonSchema>(&mut self) -> &mut Self {
        self.response = Some(SchemaGenerator::subschema_for::<T>);
        self
    }

    fn describe(&self, schemas: &mut SchemaGenerator) -> Value {
        let in_path = self.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let mut parameters: Vec<_> = in_path
            .map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}))
            .collect();
        parameters.extend(self.query.iter().map(|(name, description, schema)| {
            json!({"name": name, "in": "query", "description": description, "schema": schema(schemas)})
        }));
        let mut content = |schema: Describe| json!({"application/json": {"schema": schema(schemas)}});
        let failure = json!({"description": "A failure", "content": content(SchemaGenerator::subschema_for::<Problem>)});
        let mut operation =
            json!({"summary": self.summary, "parameters": parameters, "responses": {"default": failure}});
        match self.response {
            Some(schema) => {
                operation["responses"]["200"] = json!({"description": "Done", "content": content(schema)})
            }
            None => operation["responses"]["204"] = json!({"description": "Done"}),
        }
        if let Some(schema) = self.request {
            operation["requestBody"] = json!({"required": true, "content": content(schema)});
        }
        operation
    }
}

fn describe(operations: &[Operation]) -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let (mut schemas, mut paths) = (settings.into_generator(), json!({}));
    for operation in operations {
        paths[&operation.path][operation.method] = operation.describe(&mut schemas);
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Tidelog", "version": env!("CARGO_PKG_VERSION")},
        "paths": paths,
        "components": {"schemas": schemas.take_definitions(true)},
    })
}
