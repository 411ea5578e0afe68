//! How to tell the frames of a runtime or an allocator from those of the program.

/// The frames that belong to a runtime or an allocator.
///
/// Every descriptor's lists apply to every recording, since a process may hold several runtimes and a converted
/// profile names none. An entry is a prefix unless its field says otherwise.
#[derive(Debug, Clone, Copy)]
pub struct OwnFrames {
    /// The namespaces of the standard library's methods and types.
    pub namespaces: &'static [&'static str],
    /// The namespaces of widely used libraries, which are to blame only in a stack without the program's own code.
    pub library_namespaces: &'static [&'static str],
    /// The methods of pools that grow for whoever finds them empty, who need not be the one that leaks from them.
    pub pool_methods: &'static [&'static str],
    /// Tells the functions of its standard library that are linked into the program, by their name.
    pub is_standard_function: fn(&str) -> bool,
    /// The whole names of its built-in types that have no namespace and begin with a capital.
    pub builtin_types: &'static [&'static str],
    /// What follows the name of a class in that of a function which builds its objects. It may be nothing.
    pub constructors: &'static [&'static str],
    /// The file names of its native libraries.
    pub files: &'static [&'static str],
    /// Text anywhere in the path of one of its native libraries.
    pub folders: &'static [&'static str],
    /// The programs and libraries that only run the user's code. A version may follow each name.
    pub hosts: &'static [&'static str],
    /// Whether the HTML page gives `files` and `hosts` the colour of a runtime, and not that of a native library.
    pub has_runtime_colour: bool,
    /// Its functions that are linked into the program's own file.
    pub linked_functions: &'static [&'static str],
    /// The functions through which an interpreter gets from one function to the next.
    pub dispatch_functions: &'static [&'static str],
    /// The file names of libraries that allocate only on behalf of their callers.
    pub allocator_files: &'static [&'static str],
    /// The functions that allocate only on behalf of their callers, in whichever file.
    pub allocator_functions: &'static [&'static str],
    /// The file names of the libraries that allocate for the runtime's own work, such as compiling a method.
    pub engine_files: &'static [&'static str],
    /// The functions that allocate for the runtime's own work, in whichever file.
    pub engine_functions: &'static [&'static str],
    /// The methods through which the program allocates by way of the engine. That memory is the program's.
    pub raw_memory_methods: &'static [&'static str],
    /// The methods of the thread pool that start its workers.
    pub thread_pool_methods: &'static [&'static str],
    /// The whole names of the types in which the runtime keeps static fields.
    pub static_containers: &'static [&'static str],
    /// The paths of the standard library's scripts.
    pub script_paths: &'static [&'static str],
    /// Text anywhere in the path of one of the standard library's scripts.
    pub script_folders: &'static [&'static str],
    /// The scripts that a package manager generates.
    pub launchers: &'static [Launcher],
    /// The text that precedes the name of an installed package in a script's path.
    pub package_folders: &'static [&'static str],
}

impl OwnFrames {
    /// No frames at all. A descriptor takes the fields that it does not need from here.
    pub const NONE: Self = Self {
        namespaces: &[],
        library_namespaces: &[],
        pool_methods: &[],
        builtin_types: &[],
        constructors: &[],
        is_standard_function: |_| false,
        files: &[],
        folders: &[],
        hosts: &[],
        has_runtime_colour: false,
        linked_functions: &[],
        dispatch_functions: &[],
        allocator_files: &[],
        allocator_functions: &[],
        engine_files: &[],
        engine_functions: &[],
        raw_memory_methods: &[],
        thread_pool_methods: &[],
        static_containers: &[],
        script_paths: &[],
        script_folders: &[],
        launchers: &[],
        package_folders: &[],
    };
}

/// How to recognize the script that a package manager generates to start an installed program.
#[derive(Debug, Clone, Copy)]
pub struct Launcher {
    /// The name of a script's top-level function.
    pub function: &'static str,
    /// The name of the folder that holds the script.
    pub folder: &'static str,
    /// The extension of a source file, which a generated script lacks.
    pub source_extension: &'static str,
}
