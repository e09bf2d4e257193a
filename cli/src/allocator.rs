//! The program's allocator.
//!
//! mimalloc is the quicker for the many small values of a step. It keeps a span of its own for each
//! size on each thread, though, which for the store's large buffers wastes resident memory. So
//! those go to the system's allocator. mimalloc alone measured 27% more memory for 10,000 parked chats.
#![expect(unsafe_code, reason = "an allocator cannot be written without it")]

use std::alloc::{GlobalAlloc, Layout, System};

use mimalloc::MiMalloc;

/// A page of redb's, with its header, is just larger.
const LARGEST_SMALL_BYTES: usize = 4 << 10;

struct BySize;

#[global_allocator]
static ALLOCATOR: BySize = BySize;

fn is_small(bytes: usize) -> bool {
    bytes <= LARGEST_SMALL_BYTES
}

// SAFETY: a block's layout is the same whenever it is passed in, so its size always names the
// allocator that made it. Each call keeps its caller's contract with that allocator.
unsafe impl GlobalAlloc for BySize {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe {
            if is_small(layout.size()) { MiMalloc.alloc(layout) } else { System.alloc(layout) }
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe {
            if is_small(layout.size()) {
                MiMalloc.dealloc(block, layout)
            } else {
                System.dealloc(block, layout)
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        unsafe {
            if !is_small(layout.size()) && !is_small(bytes) {
                return System.realloc(block, layout, bytes);
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(bytes, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(bytes));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}
