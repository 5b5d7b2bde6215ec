//! Other tests are only as good as the faults that the kit stages, so these check them.

mod child;
mod proxy;
mod servers;
