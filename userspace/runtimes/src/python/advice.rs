//! What to do about each kind of finding.

use crate::api::advice::{Advice, Condition, Tip};

pub(super) const ADVICE: Advice = Advice {
    causes: &[Tip {
        when: Condition::Involves(&["SSLContext", "SSL_CTX_", "X509_STORE_load", "X509_load_cert"]),
        text: "Each SSLContext loads its own copy of the certificates. Create one context, or one Session or Client, \
               and share it.",
    }],
    free: &[Tip {
        when: Condition::Always,
        text: "Python does not free what ctypes, cffi or a C extension mallocs. Call the library's own release function \
               on every path, in a finally block, or report the leak to the extension's authors.",
    }],
    held: &[
        Tip {
            when: Condition::Involves(&["_lru_cache_wrapper"]),
            text: "functools.cache and lru_cache keep their arguments, and on a method that includes self. Give the \
                   cache a maxsize, or use functools.cached_property.",
        },
        Tip {
            when: Condition::Involves(&["logging."]),
            text: "Loggers and their handlers live for ever. Get each logger by a fixed name, and add its handlers once.",
        },
        Tip {
            when: Condition::Involves(&["traceback"]),
            text: "An exception keeps its traceback, and so every local variable of its frames. Keep its text instead.",
        },
    ],
    code: &[Tip { when: Condition::Always, text: "Compile or import each module and function once, and reuse it." }],
    trim: Some("Call ctypes.CDLL(None).malloc_trim(0) after a peak."),
    release: |_| {
        Some(
            "Python gives an arena back only when all of its objects are dead, and a few survivors of the peak lie in \
             each. Process the data in smaller pieces, or in a child process that then exits.",
        )
    },
    ..Advice::NONE
};
