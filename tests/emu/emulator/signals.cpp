/* Turns a fault on protected memory into a message that says who touched what. */
#include "block.h"
#include "machine.h"

#include <csignal>

namespace emu {
namespace {

struct sigaction earlier_action;

void on_fault(int number, siginfo_t *info, void * /*context*/) {
    const Gpu *owner = owner_of(info->si_addr);
    bool in_kernel = runs_work && running_grid;
    if (in_kernel && owner && owner != running_grid->gpu && lies_within(owner->allocations, info->si_addr, 1))
        refuse_thread({}, "touched memory of GPU %d", owner->index);
    if (in_kernel && is_in_shared_arena(info->si_addr))
        refuse_thread({}, "went past the end of a shared array");
    if (in_kernel)
        refuse_thread({}, "touched the illegal address %p", info->si_addr);
    if (owner && runs_work)
        refuse("%s touched memory of GPU %d that it may not", machine().running, owner->index);
    if (owner)
        refuse("the host touched memory of GPU %d", owner->index);
    /* Not ours. An access faults again by itself, for the earlier handler; a signal that was sent does not.
     */
    if (sigaction(number, &earlier_action, nullptr) != 0 || (info->si_code <= 0 && raise(number) != 0))
        refuse("cannot pass on SIGSEGV");
}

} // namespace

void explain_bad_accesses() {
    struct sigaction action = {};
    action.sa_sigaction = on_fault;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    if (sigaction(SIGSEGV, &action, &earlier_action) != 0)
        refuse("cannot handle SIGSEGV");
}

} // namespace emu
