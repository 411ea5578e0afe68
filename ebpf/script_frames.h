// Notes which of a script's functions are running. Their frames change as soon as the thread goes on, so this must
// happen at the event. User space turns the notes into names later.
#pragma once

// The stack is read in aligned chunks, so that an absent page costs no frame beside it. One step scans a part of a
// chunk.
#define CHUNK_WORDS 256
#define SCAN_WORDS 32
// A function's frame has its context and then its closure just below the saved frame pointer.
#define WORDS_BELOW_RECORD 2
#define HEAP_TAG 1
#define TAG_MASK 7
// The walk takes this number squared of steps at most. Two short loops cost the verifier far less than a long one.
#define STEPS_PER_LOOP 40
#define KNOWN_CODE_SLOTS 16384

enum walk_phase {
    NEXT_INTERPRETER,
    NEXT_THREAD,
    NEXT_IN_LIST,
    NEXT_ON_STACK
};

// A record in the ring. What follows the frames is the state of the walk, for which the program's own stack has no
// room.
struct script_frames {
    struct runtime_state state;
    struct script_frame frames[MAX_SCRIPT_FRAMES];
    u64 phase, cursor, interpreter, own_thread, stack_top, has_new_code, chunk_start;
    u64 words[32];
    // It begins with the last words of the chunk before.
    u64 chunk[WORDS_BELOW_RECORD + CHUNK_WORDS];
};

// Some bits of the identities that were seen lately.
u32 known_code[KNOWN_CODE_SLOTS];

// Gives 0 if the word cannot be read.
static __always_inline u64 user_word(u64 address) {
    u64 word;
    bpf_probe_read_user(&word, sizeof(word), (void *)address);
    return word;
}

// The masks show the verifier that any offset is within the copy.
#define COPIED(type, walk, offset) (*(type *)((u8 *)(walk)->words + ((offset) & (256 - sizeof(type)))))

static __always_inline u64 mix(u64 identity, u32 field) {
    identity = (identity ^ field) * 0x9e3779b97f4a7c15;
    return identity ^ identity >> 32;
}

static __always_inline u32 larger(u32 one, u32 other) {
    return one > other ? one : other;
}

// Copies no more than is needed, since the page after an object may be missing.
static __always_inline bool copy_object(struct script_frames *walk, u64 address, u32 last_field) {
    return !bpf_probe_read_user(walk->words, (last_field & 0xf8) + 8, (void *)address);
}

// Adds a frame, with a digest of its code by which user space can tell that code from any later one at its address.
// Returns whether the list is full.
static __always_inline bool add_frame(struct script_frames *walk, struct frame_recipe *recipe,
                                      struct script_frame frame) {
    u16 *fields = recipe->identity_fields;
    u32 last_field = larger(larger(fields[0], fields[1]), larger(fields[2], recipe->identity_pointer));
    copy_object(walk, frame.code & ~TAG_MASK, last_field);
    for (int i = 0; i < IDENTITY_FIELDS; i++)
        frame.identity = mix(frame.identity, COPIED(u32, walk, fields[i]));
    u64 pointer = COPIED(u64, walk, recipe->identity_pointer);
    frame.identity = mix(frame.identity, user_word(pointer + recipe->identity_behind_pointer));

    u32 *known = &known_code[frame.identity % KNOWN_CODE_SLOTS];
    if (*known != frame.identity >> 32) {
        *known = frame.identity >> 32;
        walk->has_new_code = true;
    }
    walk->frames[walk->state.count++ % MAX_SCRIPT_FRAMES] = frame;
    return walk->state.count >= MAX_SCRIPT_FRAMES;
}

// Each of the steps returns whether the walk is over.
static __always_inline bool visit_interpreter(struct script_frames *walk, struct frame_recipe *recipe) {
    if (!walk->interpreter)
        return true;
    walk->cursor = user_word(walk->interpreter + recipe->first_thread);
    walk->interpreter = user_word(walk->interpreter + recipe->next_interpreter);
    walk->phase = NEXT_THREAD;
    return false;
}

// The thread that holds the interpreter's lock would not do, since an extension may have released it.
static __always_inline bool visit_thread(struct script_frames *walk, struct frame_recipe *recipe) {
    if (!walk->cursor || !copy_object(walk, walk->cursor, recipe->thread_id)) {
        walk->phase = NEXT_INTERPRETER;
        return false;
    }
    u64 thread = walk->cursor;
    walk->cursor = COPIED(u64, walk, recipe->next_thread);
    // A thread's id is the address of the C library's record of it, which lies at its thread pointer or just below.
    if (walk->own_thread - COPIED(u64, walk, recipe->thread_id) >= STACK_PAGE)
        return false;
    u64 holder = recipe->frame_holder == NO_FIELD ? 0 : COPIED(u64, walk, recipe->frame_holder);
    u64 innermost = user_word((recipe->innermost & IN_HOLDER ? holder : thread) + (recipe->innermost & ~IN_HOLDER));
    if (innermost) {
        walk->state.frame_holder = holder;
        walk->cursor = innermost;
        walk->phase = NEXT_IN_LIST;
    }
    return false;
}

static __always_inline bool visit_listed_frame(struct script_frames *walk, struct frame_recipe *recipe) {
    if (!walk->cursor || !copy_object(walk, walk->cursor, larger(recipe->position, recipe->mark)))
        return true;
    bool is_entry = COPIED(u8, walk, recipe->mark) >= recipe->least_mark;
    struct script_frame frame = {
        .code = (COPIED(u64, walk, recipe->code) & ~TAG_MASK) | is_entry,
        .place = walk->cursor,
        .position = COPIED(u32, walk, recipe->position),
    };
    walk->cursor = COPIED(u64, walk, recipe->previous);
    return add_frame(walk, recipe, frame);
}

// Native code below the script may have put the frame pointer to other use, so the chain cannot be followed from it.
// Instead all that looks like a function's frame is noted, and user space keeps what lies on the true chain.
static __always_inline bool scan_stack(struct script_frames *walk, struct frame_recipe *recipe) {
    u64 start = walk->cursor;
    if (start >= walk->stack_top)
        return true;
    u64 chunk_start = start & ~(8ULL * CHUNK_WORDS - 1);
    if (chunk_start != walk->chunk_start) {
        walk->chunk_start = chunk_start;
        walk->chunk[0] = walk->chunk[CHUNK_WORDS];
        walk->chunk[1] = walk->chunk[CHUNK_WORDS + 1];
        bpf_probe_read_user(&walk->chunk[WORDS_BELOW_RECORD], 8 * CHUNK_WORDS, (void *)chunk_start);
    }
    u64 index = start / 8 % CHUNK_WORDS, closure = 0;
    for (int scanned = 0; scanned < SCAN_WORDS && index < CHUNK_WORDS; scanned++) {
        // Older verifiers lose the bound of the loop's condition, and need the mask.
        barrier_var(index);
        u64 *words = &walk->chunk[index++ % CHUNK_WORDS];
        u64 wrong_bits = ((words[0] ^ HEAP_TAG) | (words[1] ^ HEAP_TAG) | words[WORDS_BELOW_RECORD]) & TAG_MASK;
        if (!wrong_bits && words[WORDS_BELOW_RECORD] - start < MAX_STACK_BYTES) {
            closure = words[0];
            break;
        }
    }
    walk->cursor = chunk_start + 8 * index;
    if (!closure)
        return false;
    struct script_frame frame = {.code = user_word(closure + recipe->code) & ~TAG_MASK, .place = walk->cursor - 8};
    return frame.code && add_frame(walk, recipe, frame);
}

// These two are global functions, so that the verifier goes through each only once.
__noinline int take_step(struct script_frames *walk, struct frame_recipe *recipe) {
    if (!walk || !recipe)
        return true;
    switch (walk->phase) {
    case NEXT_INTERPRETER:
        return visit_interpreter(walk, recipe);
    case NEXT_THREAD:
        return visit_thread(walk, recipe);
    case NEXT_IN_LIST:
        return visit_listed_frame(walk, recipe);
    default:
        return scan_stack(walk, recipe);
    }
}

__noinline int take_steps(struct script_frames *walk, struct frame_recipe *recipe) {
    for (int step = 0; step < STEPS_PER_LOOP; step++)
        if (take_step(walk, recipe))
            return true;
    return false;
}

// Returns whether any of the code is new. User space should then read its name at once, before it is freed or moved.
static __always_inline bool emit_script_frames(struct call *call, struct frame_recipe *recipe, u64 sp, u64 top) {
    struct script_frames *walk = bpf_ringbuf_reserve(&ring, sizeof(*walk), 0);
    if (!walk)
        return false;
    walk->state = (struct runtime_state){{EVENT_SCRIPT_FRAMES, call->header.pid, call->header.time}, call->tid};
    walk->has_new_code = false;
    if (recipe->method == FRAMES_IN_LIST) {
        walk->phase = NEXT_INTERPRETER;
        walk->interpreter = user_word(recipe->interpreters);
        walk->own_thread = thread_pointer(bpf_get_current_task_btf());
    } else {
        walk->phase = NEXT_ON_STACK;
        walk->cursor = sp & ~TAG_MASK;
        walk->chunk_start = walk->chunk[CHUNK_WORDS] = walk->chunk[CHUNK_WORDS + 1] = 0;
        walk->stack_top = top - sp < NEAR_PAGES * STACK_PAGE ? top : sp + NEAR_PAGES * STACK_PAGE;
    }
    for (int round = 0; round < STEPS_PER_LOOP; round++)
        if (take_steps(walk, recipe))
            break;
    bool has_new_code = walk->has_new_code;
    bpf_ringbuf_submit(walk, BPF_RB_NO_WAKEUP);
    return has_new_code;
}
