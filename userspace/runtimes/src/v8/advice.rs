//! What to do about each kind of finding.

use crate::api::advice::{Advice, Condition, Tip};

pub(super) const ADVICE: Advice = Advice {
    causes: &[Tip {
        when: Condition::Involves(&["SecureContext"]),
        text: "Each TLS context has its own copy of the certificates. Call tls.createSecureContext once, and share it or \
               one https.Agent.",
    }],
    free: &[Tip {
        when: Condition::Always,
        text: "Close or destroy the streams and native objects that this function creates, and keep no reference to \
               them. If an addon allocates the blocks, it must free them.",
    }],
    held: &[
        Tip {
            when: Condition::Involves(&["EventEmitter", "EventTarget", "AbortSignal"]),
            text: "A listener keeps all that its closure refers to. Remove each with off() or removeEventListener() when \
                   its work is done, or share one listener.",
        },
        Tip {
            when: Condition::Involves(&["TimersList", "Timeout"]),
            text: "A timer keeps all that its callback refers to. Call clearInterval or clearTimeout for each.",
        },
        Tip {
            when: Condition::Involves(&["WritableState"]),
            text: "The stream is written faster than it drains. Wait for 'drain' when write() returns false, or use \
                   stream.pipeline.",
        },
    ],
    code: &[Tip {
        when: Condition::Always,
        text: "Compile each script, function and regular expression once, and reuse it.",
    }],
    release: |_| {
        Some(
            "V8 gives it back after its next full collections, which an idle process runs within a minute or so. \
             --max-old-space-size caps the heap, and streaming the data lowers the peak.",
        )
    },
    ..Advice::NONE
};
