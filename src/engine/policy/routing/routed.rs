//! A request under a policy, with the route that it has been given.

use std::borrow::Cow;

use super::choice::RouteChoice;
use crate::base::Request;
use crate::policy::Policy;
use crate::policy::plan::RoutePlan;
use crate::policy::route::Route;
use crate::request::{ReadSettings, Reader};

pub struct RoutedRequest<'a> {
    pub policy: &'a Policy,
    pub request: &'a Request<'a>,
    /// No route, until the router has chosen.
    pub choice: RouteChoice,
    pub reader: Reader<'a>,
}

impl<'a> RoutedRequest<'a> {
    /// A request that has no route yet.
    pub fn new(policy: &'a Policy, request: &'a Request<'a>) -> Self {
        let settings = ReadSettings {
            hasher: &policy.hasher,
            jwt_payloads: &policy.jwt_payloads,
            max_body: policy.max_body,
            lists: &policy.lists,
        };
        Self { policy, request, choice: RouteChoice::default(), reader: Reader::new(settings, request) }
    }

    pub fn set_choice(&mut self, choice: RouteChoice) {
        let name = choice.route.as_ref().map(|route| route.name.0.clone());
        self.reader.set_route(name, choice.captures.clone());
        self.choice = choice;
    }

    pub fn route(&self) -> Option<&Route> {
        self.choice.route.as_deref()
    }

    /// The gates that the request meets. One that may lead several ways has a plan made for it alone.
    pub fn plan(&self) -> Cow<'_, RoutePlan> {
        if self.choice.other_ways.is_empty() {
            return Cow::Borrowed(self.policy.plan(self.route()));
        }
        let other_ways = Vec::from_iter(self.choice.other_ways.iter().map(Option::as_deref));
        Cow::Owned(RoutePlan::new(self.policy, self.route(), &other_ways))
    }
}
