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

// Elements, in pages that take turns among the banks. An element's index fits 32 bits and so does
// an address within a bank, but its offset in bytes may not, so that is never formed.
template <uint32_t Stride>
struct Array {
    uint32_t address, page_elements;
    uint32_t reciprocal;  // of page_elements, in units of 2^-32: a division takes a card far longer

    FORCE_INLINE uint32_t page_of(uint32_t index) const {
        return (uint64_t{index} * reciprocal) >> 32;
    }

    FORCE_INLINE uint32_t place_in_page(uint32_t index) const {
        return index - page_of(index) * page_elements;
    }

    // The elements from this one to the end of its page.
    FORCE_INLINE uint32_t room(uint32_t index) const {
        return page_elements - place_in_page(index);
    }

    FORCE_INLINE uint64_t locate(uint32_t index) const {
        const InterleavedAddrGen<true> pages{address, page_elements * Stride, page_elements * Stride};
        return pages.get_noc_addr(page_of(index), place_in_page(index) * Stride);
    }
};
