use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, Draft, Planner};
use crate::error::Result;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListServers {}

impl Planner for ListServers {
    fn plan(&self, _: &mut Draft) -> Result<Action> {
        Ok(Action::ListServers)
    }
}
