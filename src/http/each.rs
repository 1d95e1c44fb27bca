//! A value for each of a layer's limits.

use std::ops::Deref;

/// One value that stands for every limit and needs no allocation, or a value for each.
#[derive(Clone, Debug)]
pub(super) enum Each<T> {
    Same(T),
    Own(Box<[T]>),
}

impl<T: Copy> Each<T> {
    /// The value for the limit at `index`.
    #[inline]
    pub(super) fn at(&self, index: usize) -> T {
        match self {
            Self::Same(value) => *value,
            Self::Own(values) => values[index],
        }
    }
}

impl<T> Deref for Each<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match self {
            Self::Same(value) => std::slice::from_ref(value),
            Self::Own(values) => values,
        }
    }
}

impl<T> FromIterator<T> for Each<T> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        Self::Own(values.into_iter().collect())
    }
}
