/* Stacks for CUDA threads, on Boost.Context's bare switch, with the notes that AddressSanitizer needs.
 *
 * ThreadSanitizer is told nothing. The build turns off its tracking of calls in this code, so it sees a fiber
 * as the host thread that runs it, which is the truth about who races with whom. */
#pragma once

#include "machine.h"

#include <boost/context/detail/fcontext.hpp>
#include <sys/mman.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

namespace emu {

class Fiber {
  public:
    using Transfer = boost::context::detail::transfer_t;

    Fiber() = default; /* stands for a host thread's own stack */

    /* `entry` must call arrive() first, and never return. */
    Fiber(void (*entry)(Transfer), size_t number) : bytes(STACK_BYTES) {
        void *memory = mmap(nullptr, GUARD_BYTES + bytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
        if (memory == MAP_FAILED || mprotect(memory, GUARD_BYTES, PROT_NONE) != 0)
            refuse("no room for a thread's stack");
        char *start = static_cast<char *>(memory) + GUARD_BYTES;
        bottom = start;
        size_t usable =
            bytes - number * 7 % 64 * 64; /* or every stack's top would share one set of the cache */
        context = boost::context::detail::make_fcontext(start + usable, usable, entry);
    }

    /* Returns when another fiber switches back to this one. */
    void switch_to(Fiber &next) {
#ifdef __SANITIZE_ADDRESS__
        __sanitizer_start_switch_fiber(&fake_stack, next.bottom, next.bytes);
#endif
        arrive(boost::context::detail::jump_fcontext(next.context, this));
    }

    void arrive(Transfer transfer) {
        auto *previous = static_cast<Fiber *>(transfer.data);
        previous->context = transfer.fctx;
#ifdef __SANITIZE_ADDRESS__
        __sanitizer_finish_switch_fiber(fake_stack, &previous->bottom, &previous->bytes);
#endif
    }

  private:
    static constexpr size_t STACK_BYTES = 256 << 10, GUARD_BYTES = 64 << 10;

    boost::context::detail::fcontext_t context = nullptr;
    const void *bottom = nullptr;
    size_t bytes = 0;
#ifdef __SANITIZE_ADDRESS__
    void *fake_stack = nullptr;
#endif
};

} // namespace emu
