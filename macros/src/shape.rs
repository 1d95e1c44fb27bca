//! Whether a function returns a future, as far as its text shows.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Block, Expr, ItemFn, ReturnType, Stmt, Type, TypeParamBound};

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Sync,
    AsyncFn,
    /// The body is only an async block, or `Box::pin` of one as `#[async_trait]` writes.
    AsyncBlock,
    /// The body makes a future in some other way, so a new future has to go around it.
    MakesFuture {
        boxed: bool,
    },
}

impl Shape {
    pub fn of(function: &mut ItemFn) -> Self {
        if function.sig.asyncness.is_some() {
            return Self::AsyncFn;
        }
        if only_async_block(&mut function.block).is_some() {
            return Self::AsyncBlock;
        }
        let ReturnType::Type(_, output) = &function.sig.output else { return Self::Sync };
        match bare(output) {
            Type::ImplTrait(opaque)
                if names(&opaque.bounds, &["Future", "IntoFuture", "TryFuture"]) =>
            {
                Self::MakesFuture { boxed: names(&opaque.bounds, &["Unpin"]) }
            }
            Type::Path(path) => {
                let name = path.path.segments.last().map(|last| last.ident.to_string());
                let name = name.unwrap_or_default();
                let sounds_like_future = name.ends_with("Future") || name.ends_with("Fut");
                let is_boxed_future = name == "Pin" && pins_boxed_future(output)
                    || name.ends_with("BoxFuture")
                    || ends_in_box(&function.block, sounds_like_future);
                if is_boxed_future { Self::MakesFuture { boxed: true } } else { Self::Sync }
            }
            _ => Self::Sync,
        }
    }
}

/// The type without parentheses, or the invisible ones that `macro_rules!` adds.
fn bare(output: &Type) -> &Type {
    match output {
        Type::Paren(inner) => bare(&inner.elem),
        Type::Group(inner) => bare(&inner.elem),
        other => other,
    }
}

fn names<'a>(bounds: impl IntoIterator<Item = &'a TypeParamBound>, traits: &[&str]) -> bool {
    bounds.into_iter().any(|bound| {
        matches!(bound, TypeParamBound::Trait(bound)
            if bound.path.segments.last().is_some_and(|last| traits.iter().any(|name| last.ident == name)))
    })
}

/// The last type argument of a path, such as the `T` of `Box<T>`.
fn argument(outer: &Type) -> Option<&Type> {
    let Type::Path(path) = bare(outer) else { return None };
    let syn::PathArguments::AngleBracketed(list) = &path.path.segments.last()?.arguments else {
        return None;
    };
    if let syn::GenericArgument::Type(inner) = list.args.last()? { Some(bare(inner)) } else { None }
}

fn pins_boxed_future(pin: &Type) -> bool {
    match argument(pin).and_then(argument) {
        Some(Type::TraitObject(object)) => names(&object.bounds, &["Future"]),
        Some(Type::ImplTrait(opaque)) => names(&opaque.bounds, &["Future"]),
        _ => false,
    }
}

pub fn mentions_impl(tokens: TokenStream) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(word) => word == "impl",
        TokenTree::Group(group) => mentions_impl(group.stream()),
        _ => false,
    })
}

fn is_box_pin(callee: &Expr) -> bool {
    callee.to_token_stream().to_string().replace(' ', "").ends_with("Box::pin")
}

/// Whether a block can end by boxing an async block, or with `of_anything`, by boxing any value.
fn ends_in_box(block: &Block, of_anything: bool) -> bool {
    fn is_box(value: &Expr, of_anything: bool) -> bool {
        let counts = |inner: &Expr| of_anything || matches!(inner, Expr::Async(_));
        let is_box = |value: &Expr| is_box(value, of_anything);
        match value {
            Expr::Call(call) => is_box_pin(&call.func) && call.args.first().is_some_and(counts),
            Expr::MethodCall(call) => {
                (call.method == "boxed" || call.method == "boxed_local") && counts(&call.receiver)
            }
            Expr::Block(inner) => ends_in_box(&inner.block, of_anything),
            Expr::If(choice) => {
                ends_in_box(&choice.then_branch, of_anything)
                    || choice.else_branch.as_ref().is_some_and(|(_, other)| is_box(other))
            }
            Expr::Match(choice) => choice.arms.iter().any(|arm| is_box(&arm.body)),
            Expr::Return(exit) => exit.expr.as_deref().is_some_and(is_box),
            _ => false,
        }
    }
    match block.stmts.last() {
        Some(Stmt::Expr(value, None) | Stmt::Expr(value @ Expr::Return(_), _)) => {
            is_box(value, of_anything)
        }
        _ => false,
    }
}

/// The block of a body that has the shape [`Shape::AsyncBlock`].
pub fn only_async_block(block: &mut Block) -> Option<&mut Block> {
    let [Stmt::Expr(value, None)] = &mut block.stmts[..] else { return None };
    let future = match value {
        Expr::Call(call) => call.args.first_mut().filter(|_| is_box_pin(&call.func))?,
        other => other,
    };
    if let Expr::Async(future) = future { Some(&mut future.block) } else { None }
}
