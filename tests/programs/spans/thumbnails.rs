//! The native methods of Thumbnails.java.

use std::ffi::c_void;

use memsampler_spans::Type;

static RESIZE: Type<1> = Type::new("shop", "resize", ["width"]);

#[inline(never)]
fn leak_pixels(width: usize) {
    std::mem::forget(std::hint::black_box(Vec::<u8>::with_capacity(100 * width)));
}

#[unsafe(no_mangle)]
extern "C" fn Java_shop_Thumbnails_start(_environment: *mut c_void, _class: *mut c_void) {
    RESIZE.register();
}

#[unsafe(no_mangle)]
extern "C" fn Java_shop_Thumbnails_resize(_environment: *mut c_void, _class: *mut c_void, width: i32) {
    let _span = RESIZE.begin([width.into()]);
    leak_pixels(width as usize);
}
