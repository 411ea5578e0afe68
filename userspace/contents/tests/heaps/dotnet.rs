//! .NET.
