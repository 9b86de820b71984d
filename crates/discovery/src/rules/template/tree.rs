//! Parses a template, refuses what could never finish, and makes each block pay for its steps.

use std::collections::{BTreeMap, BTreeSet};

use gotmpl::parse::{
    ActionNode, CommandNode, Expr, ListNode, Node, Number, Parser, PipeNode, Pos, SmolStr,
};

use crate::rules::Error;
use crate::rules::error::within;

/// The name of the template's own body, among those that it defines.
pub const MAIN: &str = "";
/// The function that pays for steps. A template cannot spell its name.
pub const PAY: &str = "#pay";

const MAX_TEXT: usize = 64 << 10;
const MAX_ELSE_IFS: usize = 100;
const MAX_CALL_DEPTH: usize = 16;

/// A template's parts, and the functions that they name.
#[derive(Default)]
pub struct Parsed {
    pub bodies: BTreeMap<SmolStr, ListNode>,
    pub functions: BTreeSet<SmolStr>,
}

pub fn parse(text: &str) -> Result<Parsed, Error> {
    within(text.len(), MAX_TEXT, "bytes")?;
    // The parser bounds all its recursion except this.
    let is_chain = |rest: &&str| ["if", "with"].iter().any(|w| rest.trim_start().starts_with(w));
    within(text.split("else").skip(1).filter(is_chain).count(), MAX_ELSE_IFS, "uses of else if")?;

    // The parser forgives a missing `end`, and stops in silence at a stray one. Either way an
    // action put after the text does not come out as the last node.
    let gap = if text.ends_with('{') { "\n" } else { "" };
    let marked = format!("{text}{gap}{{{{0}}}}");
    let (mut main, defined) = Parser::new(&marked, "{{", "}}")?.parse()?;
    if !matches!(main.nodes.pop(), Some(Node::Action(last)) if last.pos.offset > text.len()) {
        return Err(Error::Template(
            "each if, range, with and define needs exactly one end".into(),
        ));
    }

    let mut parsed = Parsed::default();
    let mut calls = BTreeMap::new();
    let defined = defined.into_iter().map(|define| (define.name, define.body));
    for (name, mut body) in defined.chain([(MAIN.into(), main)]) {
        let mut walk = Walk { functions: &mut parsed.functions, templates: BTreeSet::new() };
        walk.block(&mut body);
        if calls.insert(name.clone(), walk.templates).is_some() {
            return Err(Error::Template(format!("the template {name:?} is defined twice")));
        }
        parsed.bodies.insert(name, body);
    }
    check_calls(calls)?;
    Ok(parsed)
}

/// Peels off the templates that call none of those left, until a cycle or a long chain remains.
fn check_calls(mut calls: BTreeMap<SmolStr, BTreeSet<SmolStr>>) -> Result<(), Error> {
    if let Some(name) = calls.values().flatten().find(|name| !calls.contains_key(*name)) {
        return Err(Error::Template(format!("the template {name:?} is not defined")));
    }
    for _ in 0..=MAX_CALL_DEPTH {
        let left: BTreeSet<_> = calls.keys().cloned().collect();
        calls.retain(|_, called| called.iter().any(|name| left.contains(name)));
    }
    if calls.is_empty() {
        return Ok(());
    }
    let limit = format!("nor go more than {MAX_CALL_DEPTH} deep");
    Err(Error::Template(format!("templates may not call themselves, {limit}")))
}

/// Notes what one body calls.
struct Walk<'a> {
    functions: &'a mut BTreeSet<SmolStr>,
    templates: BTreeSet<SmolStr>,
}

impl Walk<'_> {
    /// Makes a block start by paying for its own steps. The blocks in it pay for theirs.
    fn block(&mut self, block: &mut ListNode) {
        let steps: usize = block.nodes.iter_mut().map(|node| 1 + self.node(node)).sum();
        block.nodes.insert(0, payment(block.pos, 1 + steps));
        self.functions.insert(PAY.into());
    }

    fn node(&mut self, node: &mut Node) -> usize {
        match node {
            Node::Action(action) => self.pipe(&action.pipe),
            Node::If(branch) | Node::Range(branch) | Node::With(branch) => {
                self.block(&mut branch.body);
                branch.else_body.iter_mut().for_each(|block| self.block(block));
                self.pipe(&branch.pipe)
            }
            Node::Template(call) => {
                self.templates.insert(call.name.clone());
                call.pipe.as_ref().map_or(0, |pipe| self.pipe(pipe))
            }
            Node::List(block) => {
                self.block(block);
                0
            }
            Node::Text(_) | Node::Define(_) | Node::Break(_) | Node::Continue(_) => 0,
        }
    }

    fn pipe(&mut self, pipe: &PipeNode) -> usize {
        pipe.commands.iter().flat_map(|command| &command.args).map(|e| self.expression(e)).sum()
    }

    fn expression(&mut self, expression: &Expr) -> usize {
        match expression {
            Expr::Identifier(_, name) => {
                self.functions.insert(name.clone());
                1
            }
            Expr::Pipe(_, pipe) => 1 + self.pipe(pipe),
            Expr::Chain(_, inner, fields) => fields.len() + self.expression(inner),
            Expr::Field(_, fields) | Expr::Variable(_, _, fields) => fields.len().max(1),
            _ => 1,
        }
    }
}

fn payment(pos: Pos, steps: usize) -> Node {
    let steps = Expr::Number(pos, Number::Int(steps as i64));
    let commands = vec![CommandNode { pos, args: vec![Expr::Identifier(pos, PAY.into()), steps] }];
    let pipe = PipeNode { pos, decl: Vec::new(), commands, is_assign: false };
    Node::Action(ActionNode { pos, pipe })
}
