// The probe at which a runtime begins to take the stack of one of its own events. The runtime leaves out native frames.
#pragma once

// The cookie is what the trap costs. A record is sent even if its stack does not fit, so that the event is not given
// the stack of an earlier one.
SEC("uprobe")
int stack_walk(struct pt_regs *regs) {
    struct followed process;
    if (!find_followed(&process))
        return 0;
    count(&process.meter->walk_cost, bpf_get_attach_cookie(regs) + STACK_COST);
    struct call call = {};
    describe_call(&call, EVENT_STACK_WALK, process.pid);
    emit_with_stack(process.meter, &call);
    return 0;
}
