//! What `drv realise` reports and links, without the graph that led to it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::run::StepState;
use super::{Realised, Result};
use crate::store::{Object, Store};
use crate::tree::Hash;

pub struct Summary {
    /// Each name of the request has one product.
    pub products: Vec<Product>,
    pub built: Vec<String>,
    pub substituted: Vec<String>,
}

pub struct Product {
    /// The derivation's full name, or else the text that named a store path.
    pub name: String,
    pub object: Object,
    /// The pinned downloads that the object was made from. A result link keeps those too.
    pub downloads: Vec<Hash>,
}

impl Summary {
    /// Finding the downloads takes a walk of the graph for each target, so it is done only on request.
    pub fn of(realised: &Realised, store: &Store, with_downloads: bool) -> Result<Self> {
        let Realised { graph, objects, pulled, outcome, .. } = realised;
        let mut products = Vec::new();
        for (nth, object) in objects.iter().enumerate() {
            let downloads = if with_downloads { realised.downloads(store, nth)? } else { Vec::new() };
            products.push(Product { name: realised.full_name(nth).into(), object: object.clone(), downloads });
        }
        let names = |state| {
            let steps = graph.steps().filter(move |&step| outcome[step].state == state && !graph[step].internal);
            steps.map(|step| graph[step].name.clone())
        };
        let substituted = names(StepState::Substituted).chain(pulled.iter().cloned()).collect();
        Ok(Self { products, built: names(StepState::Built).collect(), substituted })
    }

    pub fn paths(&self) -> BTreeMap<&str, Cow<'_, str>> {
        self.products.iter().map(|product| (product.name.as_str(), product.object.path.to_string_lossy())).collect()
    }
}
