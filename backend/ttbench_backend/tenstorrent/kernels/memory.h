// The two kinds of thing in DRAM, and the ordering between this RISC-V and the NoC.

template <class T>
FORCE_INLINE T* at(uint32_t l1_address) {
    return reinterpret_cast<T*>(l1_address);
}

FORCE_INLINE uint32_t address_of(const void* l1_data) {
    return reinterpret_cast<uint32_t>(l1_data);
}

// The compiler does not know that the NoC reads and writes L1, hence the memory clobbers.
FORCE_INLINE void await_reads() {
    noc_async_read_barrier();
    asm volatile("" ::: "memory");
}

// After this, the L1 that earlier writes took their data from may be used again.
FORCE_INLINE void await_departures() {
    noc_async_writes_flushed();
    asm volatile("" ::: "memory");
}

// A command to the NoC can overtake a store to L1. Stores to L1 land in order, so once a last one
// has been read back, a write that is issued next sees them all.
FORCE_INLINE void await_stores(uint32_t& l1_word) {
    uint32_t echo;
    asm volatile("sw zero, 0(%1)\n lw %0, 0(%1)\n addi %0, %0, 0"
                 : "=&r"(echo)
                 : "r"(&l1_word)
                 : "memory");
}

// Records, one to a page.
struct Table {
    uint32_t address, page_bytes;

    FORCE_INLINE uint64_t locate(uint32_t page) const {
        return InterleavedAddrGen<true>{address, page_bytes}.get_noc_addr(page);
    }

    void load(uint32_t page, void* to, uint32_t bytes) const {
        noc_async_read(locate(page), address_of(to), bytes);
        await_reads();
    }

    void store(uint32_t page, const void* from, uint32_t bytes) const {
        noc_async_write(address_of(from), locate(page), bytes);
    }
};

// Elements, in pages that take turns among the banks.
struct Paging {
    uint32_t address, page_elements;
    uint32_t reciprocal;  // of page_elements, in units of 2^-32: a division takes a card far longer
};

// The NoC address of an array's first page in each bank.
struct Banks {
    uint64_t starts[NUM_DRAM_BANKS];

    FORCE_INLINE void find(const Paging& paging) {
#pragma GCC unroll 16
        for (uint32_t bank = 0; bank < NUM_DRAM_BANKS; bank++) {
            starts[bank] = get_noc_addr_from_bank_id<true>(bank, paging.address);
        }
    }
};

// An element's index fits 32 bits, and so does an address within a bank. Its offset in bytes from
// the start of the array may not, so that is never formed.
template <uint32_t Stride>
struct Array {
    Paging paging;
    const Banks* banks;

    FORCE_INLINE uint32_t page_of(uint32_t index) const {
        return (uint64_t{index} * paging.reciprocal) >> 32;
    }

    // The elements from this one to the end of its page.
    FORCE_INLINE uint32_t room(uint32_t index) const {
        return (page_of(index) + 1) * paging.page_elements - index;
    }

    FORCE_INLINE uint64_t locate(uint32_t index) const {
        const uint32_t page = page_of(index);
        const uint32_t in_other_banks = (page - page / NUM_DRAM_BANKS) * paging.page_elements;
        const uint64_t start = banks->starts[page % NUM_DRAM_BANKS];
        const uint32_t address = static_cast<uint32_t>(start) + (index - in_other_banks) * Stride;
        return start >> 32 << 32 | address;
    }
};
