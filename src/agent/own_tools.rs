//! The tools on offer, and the definitions of the three that act on the session: `plan`, `recall` and `delegate`.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Agent;
use crate::context::{Body, By, Call, Change, Edit, Effect, PlanStatus, PlanStep, Slot, ToolResult, ToolSpec};
use crate::tools;

pub(super) const PLAN: &str = "plan";
pub(super) const RECALL: &str = "recall";
pub(super) const DELEGATE: &str = "delegate";
const BUILT_IN: &str = "built in";
const EDITING: [&str; 3] = ["edit", "write", "apply_patch"];

/// Our name for a tool that a model or a role file knows from elsewhere.
pub(super) fn canonical(name: &str) -> &str {
    match name {
        "Agent" | "Task" => DELEGATE,
        "TodoWrite" | "update_plan" => PLAN,
        _ => tools::canonical_name(name),
    }
}

pub(super) fn name(call: &Call) -> &str {
    canonical(&call.name)
}

pub(super) fn is_delegate(call: &Call) -> bool {
    name(call) == DELEGATE
}

/// A model that may edit may do so in whichever dialect it knows.
fn allows(allowed: &str, name: &str) -> bool {
    let allowed = canonical(allowed);
    allowed.eq_ignore_ascii_case(name) || (EDITING.contains(&allowed) && EDITING.contains(&name))
}

pub(super) fn arguments<T: DeserializeOwned>(call: &Call, shape: &str) -> Result<T, String> {
    let invalid = |error| format!("The arguments aren't valid: {error}. Send {shape}.");
    serde_json::from_str(&call.arguments).map_err(invalid)
}

fn spec(name: &str, description: String, properties: Value, required: &[&str]) -> ToolSpec {
    let parameters = json!({ "type": "object", "properties": properties, "required": required });
    ToolSpec { name: name.into(), description, parameters, grammar: None }
}

fn plan_spec() -> ToolSpec {
    let status = json!({ "type": "string", "enum": ["pending", "in_progress", "done"] });
    let step = json!({ "type": "object", "properties": { "step": { "type": "string" }, "status": status } });
    let description = "Set the checklist that the user sees. Send the whole list whenever a step starts or ends.";
    spec(PLAN, description.into(), json!({ "steps": { "type": "array", "items": step } }), &["steps"])
}

fn recall_spec() -> ToolSpec {
    let description = "Find anything that ever was in this session or its saved outputs, pruned or summarised: by \
        `query` (a few distinctive words), or whole by `id`. `earlier` searches this project's earlier sessions, when \
        the user refers to them.";
    let properties =
        json!({ "query": { "type": "string" }, "id": { "type": "integer" }, "earlier": { "type": "boolean" } });
    spec(RECALL, description.into(), properties, &[])
}

fn delegate_spec(roles: &super::roles::Roles) -> ToolSpec {
    let description = format!(
        "Hand a task to a subagent with a fresh context; you get only its report. Do this by default when the search is \
         far larger than the answer, such as surveying or tracing through many files; look up a known file or symbol \
         yourself. Split a wide question into several calls in one reply: they run side by side. It sees nothing of \
         this conversation, so give the goal, the user's rules, what you know, where to look and what to return. \
         Roles:{}",
        roles.listing()
    );
    spec(
        DELEGATE,
        description,
        json!({ "role": { "type": "string" }, "task": { "type": "string" } }),
        &["role", "task"],
    )
}

pub(super) fn plan(call: &Call) -> ToolResult {
    #[derive(Deserialize)]
    struct Arguments {
        #[serde(alias = "plan", alias = "todos")]
        steps: Vec<PlanStep>,
    }
    match arguments(call, r#"{"steps":[{"step":"…","status":"pending|in_progress|done"}]}"#) {
        Ok(Arguments { steps }) => {
            let done = steps.iter().filter(|step| step.status == PlanStatus::Done).count();
            let result = ToolResult::ok("Plan set.").with_outcome(format!("{done} of {} done", steps.len()));
            ToolResult { effects: vec![Effect::Plan(steps)], ..result }
        }
        Err(why) => ToolResult::error(why),
    }
}

impl Agent {
    fn offers(&self) -> impl Iterator<Item = (&Slot, &str, &[ToolSpec])> {
        let history = self.history();
        let head = history.window().iter().map(|entry| &history[entry.id]);
        let head = head.take_while(|slot| matches!(slot.item.body, Body::Instructions { .. } | Body::Tools { .. }));
        head.filter_map(|slot| match &slot.item.body {
            Body::Tools { source, specs } => Some((slot, source.as_str(), specs.as_slice())),
            _ => None,
        })
    }

    /// Whether the settings and the role allow a tool.
    fn may_use(&self, name: &str) -> bool {
        let lists =
            [self.shared.config.settings.tools.as_ref(), self.role.as_ref().and_then(|role| role.tools.as_ref())];
        let bars = |role: &super::roles::Role| {
            name == DELEGATE
                || (role.read_only && EDITING.contains(&name))
                || role.barred.iter().any(|barred| allows(barred, name))
        };
        let barred = self.role.as_ref().is_some_and(bars);
        !barred && lists.into_iter().flatten().all(|list| list.iter().any(|allowed| allows(allowed, name)))
    }

    pub(super) fn check_offered(&self, name: &str) -> Result<(), String> {
        let offered: Vec<&str> = self.offers().flat_map(|(.., specs)| specs).map(|spec| spec.name.as_str()).collect();
        let known = offered.iter().any(|offer| allows(offer, name)) || self.shared.extensions.handles(name);
        match known && self.may_use(name) {
            true => Ok(()),
            false => Err(format!("There is no tool `{name}` here. The tools are: {}.", offered.join(", "))),
        }
    }

    /// Once a request has gone, definitions change only when the set of built-in tools does,
    /// because any change costs the whole cache and all reasoning.
    pub(super) fn refresh_tools(&mut self) {
        let mut built_in = tools::specs(self.provider.endpoint().model.patch);
        built_in.extend([plan_spec(), recall_spec(), delegate_spec(self.shared.roles())]);
        let frozen = !self.history().timeline.is_empty() && self.offers().next().is_some();
        let mut wanted = vec![(BUILT_IN.to_owned(), built_in)];
        wanted.extend(self.shared.extensions.tools());
        let withdrawn = self.offers().filter(|(_, source, _)| !frozen && wanted.iter().all(|(name, _)| name != source));
        wanted.extend(withdrawn.map(|(_, source, _)| (source.to_owned(), Vec::new())).collect::<Vec<_>>());
        for (source, mut specs) in wanted {
            specs.retain(|spec| self.may_use(&spec.name));
            let names = |specs: &[ToolSpec]| specs.iter().map(|spec| spec.name.clone()).collect::<Vec<_>>();
            let offered =
                self.offers().find(|(_, offered, _)| *offered == source).map(|(slot, _, old)| (slot.id(), names(old)));
            match offered {
                Some((_, old)) if old == names(&specs) || (frozen && source != BUILT_IN) => {}
                Some((old, _)) => {
                    let item = self.item(Body::Tools { source, specs });
                    self.change(Change { by: By::Upkeep, edit: Edit::Revise { old, item } });
                }
                // Without the few tools that load the rest, an extension added since would be out of reach.
                None if specs.is_empty() || (frozen && source.starts_with("mcp: ")) => {}
                None => drop(self.add(Body::Tools { source, specs })),
            }
        }
    }
}
