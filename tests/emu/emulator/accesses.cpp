/* Counts sectors and bank conflicts, by the rules of the CUDA programming guide.
 *
 * Lanes run one after another here, so their accesses are put together again: between two meetings, the nth
 * run of one instruction by each lane of a warp is one request. */
#include "block.h"

#include <algorithm>
#include <unordered_map>

namespace emu {

bool counts_accesses = false;

namespace {

constexpr uintptr_t SECTOR_BYTES = 32, BANKS = 32, BANK_BYTES = 4;

struct Request {
    uintptr_t addresses[WARP_SIZE]; /* 0 for a lane that takes no part */
};

struct Accesses {
    Space space;
    size_t bytes;
    size_t runs[WARP_SIZE];
    std::vector<Request> requests;
};

auto &recorded = *new std::unordered_map<const void *, Accesses>;
auto &touched = *new std::unordered_map<uintptr_t, std::vector<bool>>; /* sectors, by MiB */

uint64_t distinct_units(const uintptr_t *addresses, uintptr_t unit_bytes) {
    uintptr_t units[WARP_SIZE], *end = units;
    for (int lane = 0; lane < WARP_SIZE; lane++)
        if (addresses[lane])
            *end++ = addresses[lane] / unit_bytes;
    std::sort(units, end);
    return uint64_t(std::unique(units, end) - units);
}

/* The passes beyond one that these lanes need. Lanes that name the same word share a pass. */
uint64_t conflicts(const uintptr_t *addresses, size_t lanes) {
    uint64_t passes[BANKS] = {}, most = 1;
    for (size_t lane = 0; lane < lanes; lane++) {
        uintptr_t word = addresses[lane] / BANK_BYTES;
        auto is_same = [word](uintptr_t other) { return other / BANK_BYTES == word; };
        if (word && std::none_of(addresses, addresses + lane, is_same))
            most = std::max(most, ++passes[word % BANKS]);
    }
    return most - 1;
}

/* Wide accesses are served 128 bytes at a time: half a warp of 8 bytes each, or a quarter of 16. */
uint64_t request_conflicts(const Request &request, size_t bytes) {
    size_t lanes = BANKS * BANK_BYTES / std::max(bytes, BANK_BYTES);
    uint64_t total = 0;
    for (size_t first = 0; first < WARP_SIZE; first += lanes)
        total += conflicts(request.addresses + first, lanes);
    return total;
}

} // namespace

void record_access(Space space, const void *instruction, const void *address, size_t bytes) {
    Accesses &accesses = recorded.try_emplace(instruction, Accesses{space, bytes, {}, {}}).first->second;
    int lane = running_thread % WARP_SIZE;
    size_t run = accesses.runs[lane]++;
    if (run == accesses.requests.size())
        accesses.requests.push_back({});
    uintptr_t at = accesses.requests[run].addresses[lane] = reinterpret_cast<uintptr_t>(address);
    if (space == Space::GLOBAL) {
        constexpr uintptr_t MIB = 1 << 20;
        touched.try_emplace(at / MIB, MIB / SECTOR_BYTES).first->second[at % MIB / SECTOR_BYTES] = true;
    }
}

void count_recorded_accesses() {
    KernelCounts &counts = *running_grid->counts;
    for (const auto &[instruction, accesses] : recorded)
        for (const Request &request : accesses.requests) {
            if (accesses.space == Space::GLOBAL) {
                counts.needed_bytes += distinct_units(request.addresses, accesses.bytes) * accesses.bytes;
                counts.fetched_bytes += distinct_units(request.addresses, SECTOR_BYTES) * SECTOR_BYTES;
            } else {
                counts.shared_requests++;
                counts.bank_conflicts += request_conflicts(request, accesses.bytes);
            }
        }
    if (!recorded.empty())
        recorded.clear();
}

void count_matrix_load(void *const operands[WARP_SIZE]) {
    Request request;
    for (int lane = 0; lane < WARP_SIZE; lane++)
        request.addresses[lane] =
            reinterpret_cast<uintptr_t>(static_cast<LdmatrixOperands *>(operands[lane])->row);
    running_grid->counts->matrix_loads++;
    running_grid->counts->matrix_load_conflicts += request_conflicts(request, 16);
}

void count_distinct_bytes() {
    for (const auto &[mebibyte, sectors] : touched)
        running_grid->counts->distinct_bytes +=
            SECTOR_BYTES * std::count(sectors.begin(), sectors.end(), true);
    touched.clear();
}

} // namespace emu
