//! The `#[rate_limit]` attribute. Use it through the `macros` feature of `tidegate`.

mod options;

use options::{Options, Source};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Block, Error, Expr, Ident, ItemFn, Local, Pat, Result, ReturnType, Stmt, Type};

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
    let options: Options = syn::parse2(options)?;
    let mut function: ItemFn = syn::parse2(item).map_err(|_| {
        Error::new(Span::call_site(), "#[rate_limit] goes on a function or method with a body")
    })?;
    let ItemFn { sig, block, .. } = &mut function;
    if let Some(constness) = sig.constness {
        return Err(Error::new(constness.span, "a `const fn` cannot be rate limited"));
    }
    let inner_future = if sig.asyncness.is_none() { future_body(block) } else { None };
    let is_async = sig.asyncness.is_some() || inner_future.is_some();
    let refuse = if options.always_grants() {
        quote!(::core::unreachable!("a wait for one permit failed: {}", denied))
    } else {
        refusal(sig, inner_future.is_some())?
    };
    let verdict = verdict(&options, is_async);
    let guard = syn::parse2(quote! {
        if let ::core::result::Result::Err(denied) = { #verdict } {
            #refuse;
        }
    })?;
    match inner_future {
        Some(body) => {
            // `#[async_trait]` rebinds each argument, which looks unused if only the guard reads it.
            for statement in &mut body.stmts {
                if let Stmt::Local(Local { attrs, pat: Pat::Ident(name), init: Some(init), .. }) =
                    statement
                    && matches!(&*init.expr, Expr::Path(value) if value.path.is_ident(&name.ident))
                {
                    attrs.push(syn::parse_quote!(#[allow(unused_variables)]));
                }
            }
            body.stmts.insert(0, guard);
        }
        None => block.stmts.insert(0, guard),
    }
    Ok(function.into_token_stream())
}

/// The block of a body that is only `async { .. }`, or `Box::pin` of one as `#[async_trait]` writes.
fn future_body(block: &mut Block) -> Option<&mut Block> {
    let [Stmt::Expr(value, None)] = &mut block.stmts[..] else { return None };
    let future = match value {
        Expr::Call(call) => {
            let callee = call.func.to_token_stream().to_string().replace(' ', "");
            call.args.first_mut().filter(|_| callee.ends_with("Box::pin"))?
        }
        other => other,
    };
    if let Expr::Async(future) = future { Some(&mut future.block) } else { None }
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

/// Statements that end in the limiter's verdict.
fn verdict(options: &Options, is_async: bool) -> TokenStream {
    let (items, limiter) = match &options.source {
        Source::Shared(limiter) => (quote!(), quote!((#limiter))),
        Source::Own { quota, algorithm, max_keys } => {
            let (name, must_grant) = (algorithm.to_string(), options.always_grants());
            let parsed = quote_spanned! {quota.span()=>
                const __TIDEGATE_QUOTA: ::tidegate::Quota =
                    ::tidegate::attribute::quota(#quota, #name, #must_grant);
            };
            let algorithm = quote!(::tidegate::#algorithm);
            let max_keys = match max_keys {
                Some(max_keys) => quote!(::core::option::Option::Some(#max_keys)),
                None => quote!(::core::option::Option::None),
            };
            let (kind, new) = match options.key {
                None => (algorithm.clone(), quote!(#algorithm::new(__TIDEGATE_QUOTA))),
                Some(_) => (
                    quote!(::tidegate::attribute::AnyKeyed<#algorithm>),
                    quote!(::tidegate::attribute::AnyKeyed::new(
                        #algorithm::builder(__TIDEGATE_QUOTA),
                        #max_keys,
                    )),
                ),
            };
            let items = quote! {
                #parsed
                static __TIDEGATE_LIMITER: ::std::sync::LazyLock<#kind> =
                    ::std::sync::LazyLock::new(|| #new);
            };
            (items, quote!(__TIDEGATE_LIMITER))
        }
    };
    let lend = match (&options.key, &options.source) {
        (Some(key), _) => quote_spanned!(key.span()=> #limiter.key(&(#key))),
        (None, Source::Shared(shared)) => quote_spanned!(shared.span()=> #limiter.tidegate_lend()),
        (None, _) => quote!(&*#limiter),
    };
    // Hygiene keeps this name from the caller's expressions.
    let lent = Ident::new("limiter", Span::mixed_site());
    let cost = options.cost.as_ref().map_or(quote!(1), ToTokens::to_token_stream);
    let timeout = options.timeout.as_ref();
    let timeout = timeout.map_or(quote!(::core::time::Duration::MAX), ToTokens::to_token_stream);
    let acquire = match options.wait {
        None => quote!(::tidegate::Limiter::try_acquire(&#lent, #cost)),
        Some(span) if is_async => {
            quote_spanned!(span=> ::tidegate::Acquire::new(#lent, #cost, #timeout).await)
        }
        Some(_) => quote!(::tidegate::Wait::acquire_timeout(&#lent, #cost, #timeout)),
    };
    let import = quote!(
        #[allow(unused_imports)]
        use ::tidegate::attribute::Lend as _;
    );
    quote!(#import #items let #lent = #lend; #acquire)
}
