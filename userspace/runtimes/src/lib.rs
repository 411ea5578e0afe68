//! What managed runtimes say about their code and their heaps.
