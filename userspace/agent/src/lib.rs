//! Follows many processes, continuously.
