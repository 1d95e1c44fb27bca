//! The `#[rate_limit]` attribute. Use it through the `macros` feature of `tidegate`.

mod check;
mod options;
mod shape;

use check::Check;
use options::Options;
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use shape::{Shape, mentions_impl, only_async_block};
use syn::spanned::Spanned;
use syn::{
    Attribute, Block, Error, Expr, Ident, ItemFn, Local, Pat, Result, ReturnType, Stmt, Type,
};

/// As many as a `Combined` takes.
const MOST_ATTRIBUTES: usize = 6;

#[proc_macro_attribute]
pub fn rate_limit(
    options: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    let item = TokenStream::from(item);
    // The item is kept beside an error, so that its callers do not fail too.
    let keep = |error: Error| [error.into_compile_error(), item.clone()].into_iter().collect();
    expand(options.into(), item.clone()).unwrap_or_else(keep).into()
}

fn expand(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let mut attributes = vec![syn::parse2::<Options>(options)?];
    let mut function: ItemFn = syn::parse2(item).map_err(|_| {
        Error::new(Span::call_site(), "#[rate_limit] goes on a function or method with a body")
    })?;
    // The attributes below this one are expanded with it, so that a refusal spends in none of them.
    for below in function.attrs.extract_if(.., |attribute| is_rate_limit(attribute)) {
        if attributes.len() == MOST_ATTRIBUTES {
            return Err(Error::new_spanned(below, "a function can have at most six limits"));
        }
        attributes.push(below.parse_args()?);
    }
    if let Some(constness) = function.sig.constness {
        return Err(Error::new(constness.span, "a `const fn` cannot be rate limited"));
    }
    let shape = Shape::of(&mut function);
    let ItemFn { sig, block, .. } = &mut function;
    let refuse = if attributes.iter().all(Options::always_grants) {
        quote!(::core::unreachable!("a wait for one permit failed: {}", denied))
    } else {
        refusal(sig, !matches!(shape, Shape::Sync | Shape::AsyncFn))?
    };
    let waits = attributes.iter().any(|options| options.wait.is_some());
    let check = Check::new(&attributes, shape != Shape::Sync);
    if let Shape::MakesFuture { boxed } = shape {
        let future = wrap(&sig.output, block, check, &refuse, waits, boxed);
        block.stmts = syn::parse2::<Block>(future)?.stmts;
        return Ok(function.into_token_stream());
    }
    let Check { prepare, verdict } = check;
    let warning =
        if waits && shape == Shape::Sync { warn_if_future(&sig.output) } else { quote!() };
    let guard = syn::parse2(quote! {
        if let ::core::result::Result::Err(denied) = { #warning #prepare #verdict } {
            #refuse;
        }
    })?;
    match only_async_block(block).filter(|_| shape == Shape::AsyncBlock) {
        Some(body) => {
            allow_unused_rebindings(body);
            body.stmts.insert(0, guard);
        }
        None => block.stmts.insert(0, guard),
    }
    Ok(function.into_token_stream())
}

fn is_rate_limit(attribute: &Attribute) -> bool {
    let path = attribute.path().segments.iter().map(|segment| segment.ident.to_string());
    matches!(path.collect::<Vec<_>>().join("::").as_str(), "rate_limit" | "tidegate::rate_limit")
}

/// `#[async_trait]` rebinds each argument, which looks unused if only the guard reads it.
fn allow_unused_rebindings(body: &mut Block) {
    for statement in &mut body.stmts {
        if let Stmt::Local(Local { attrs, pat: Pat::Ident(name), init: Some(init), .. }) = statement
            && matches!(&*init.expr, Expr::Path(value) if value.path.is_ident(&name.ident))
        {
            attrs.push(syn::parse_quote!(#[allow(unused_variables)]));
        }
    }
}

/// A body that returns a new future around the one that `body` makes.
///
/// `body` has to run during the call, since it may borrow arguments that the future must not.
fn wrap(
    output: &ReturnType,
    body: &Block,
    Check { prepare, verdict }: Check,
    refuse: &TokenStream,
    waits: bool,
    boxed: bool,
) -> TokenStream {
    let output = (!mentions_impl(output.to_token_stream())).then_some(output);
    let make = quote!(::tidegate::attribute::call(move || #output #body));
    let inner = Ident::new("future", Span::mixed_site());
    let (start, outcome) = if waits {
        (quote!(#prepare let #inner = #make;), quote!(#verdict.map(move |_| #inner)))
    } else {
        let start = quote! {
            let #inner = match { #prepare #verdict } {
                ::core::result::Result::Ok(_) => ::core::result::Result::Ok(#make),
                ::core::result::Result::Err(denied) => ::core::result::Result::Err(denied),
            };
        };
        (start, quote!(#inner))
    };
    let future = quote! {
        async move {
            let #inner = match #outcome {
                ::core::result::Result::Ok(#inner) => #inner,
                ::core::result::Result::Err(denied) => #refuse,
            };
            #inner.await
        }
    };
    if boxed {
        quote!({ #start ::std::boxed::Box::pin(#future) })
    } else {
        quote!({ #start #future })
    }
}

/// A statement that makes the compiler warn if a blocking function's named return type is a future.
fn warn_if_future(output: &ReturnType) -> TokenStream {
    match output {
        ReturnType::Type(_, output)
            if matches!(**output, Type::Path(_)) && !mentions_impl(output.to_token_stream()) =>
        {
            let ask = Ident::new("tidegate_wait", output.span());
            quote! {{
                #[allow(unused_imports)]
                use ::tidegate::attribute::{IsFuture as _, IsNoFuture as _};
                (&::tidegate::attribute::Returned::<#output>(::core::marker::PhantomData)).#ask();
            }}
        }
        _ => quote!(),
    }
}

/// The statement that returns `denied`, placed so that a wrong type is reported at the signature.
fn refusal(sig: &syn::Signature, returns_future: bool) -> Result<TokenStream> {
    let advice = "#[rate_limit] returns a refusal as an error; return `Result<_, E>` where \
                  `E: From<tidegate::Denied>`";
    let span = match &sig.output {
        ReturnType::Default => return Err(Error::new(sig.ident.span(), advice)),
        ReturnType::Type(_, output) => match **output {
            Type::ImplTrait(_) if !returns_future => {
                return Err(Error::new_spanned(output, advice));
            }
            _ => output.span(),
        },
    };
    let denied = Ident::new("denied", Span::call_site());
    Ok(quote_spanned!(span=> return ::tidegate::attribute::Refusable::refuse(#denied)))
}
