//! Tells the kernel side where a runtime keeps those of a thread's calls that its native stack does not show.
//!
//! All offsets are in bytes. Those within a thread's state, a frame or a piece of code are below 256.

/// One process's recipe.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FrameRecipe {
    /// Each thread has a linked list of frames.
    InList(ThreadList, FrameList, CodeIdentity),
    /// The frames are on the native stack. Each has two tagged references just below its saved frame pointer, of which
    /// the lower is its closure.
    OnStack {
        /// From a tagged reference to a closure to its reference to the code.
        code: u16,
        /// How to tell one piece of code from another.
        identity: CodeIdentity,
    },
    /// The runtime has light tasks, each with a stack, and goes to the thread's own stack for C code.
    OnSecondStack(TaskLayout),
}

/// How to find the state that an interpreter has for the running thread.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ThreadList {
    /// The address of the pointer to the first interpreter.
    pub interpreters: u64,
    /// In an interpreter: the next one.
    pub next_interpreter: u16,
    /// In an interpreter: its first thread.
    pub first_thread: u16,
    /// In a thread's state: the next one.
    pub next_thread: u16,
    /// In a thread's state: what `pthread_self` gives. It is the last of the fields that are read.
    pub thread_id: u16,
    /// In a thread's state: the pointer to a record that the interpreter keeps on the native stack for each call of it.
    pub frame_holder: Option<u16>,
    /// The pointer to the innermost frame.
    pub innermost: Innermost,
}

/// Where the pointer to a thread's innermost frame is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Innermost {
    /// At this offset in the thread's state.
    InThread(u16),
    /// At this offset in the record that [`ThreadList::frame_holder`] points to.
    InHolder(u16),
}

/// The fields of a frame in a list. `position` or `mark` is the last of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FrameList {
    /// The pointer to its caller.
    pub previous: u16,
    /// The pointer to its code.
    pub code: u16,
    /// The 32 bits that say how far it has come.
    pub position: u16,
    /// A byte that is at least `least_mark` where native code has called the interpreter.
    pub mark: u16,
    /// See `mark`.
    pub least_mark: u8,
}

/// The 32-bit fields of a piece of code that never change, and that a later one at its address is unlikely to share.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CodeIdentity {
    /// Those in the code itself.
    pub fields: [u16; 3],
    /// A pointer in the code.
    pub pointer: u16,
    /// One more field, counted from where that points.
    pub behind_pointer: u16,
}

/// The records of a runtime's tasks, and of the workers that run them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TaskLayout {
    /// From the thread pointer to the variable that has the current task.
    pub current_task: i32,
    /// In a task: its worker.
    pub worker: u16,
    /// In a task: the stack pointer at which its stack was left.
    pub saved_sp: u16,
    /// In a worker: the program's task that it is running.
    pub running_task: u16,
}
