//! A pure fold from facts to bytes per stack.
