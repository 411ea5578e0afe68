//! Looks into all of a target's heaps from outside: what they hold, who holds it, and what is lost.
