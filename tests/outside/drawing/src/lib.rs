//! A kernel that calls another crate's helpers.

#![forbid(unsafe_code)]

use shapes::Shape;
use wakeline_core::lang::*;

/// Gives `colour` to the pixels within `shape`.
#[kernel]
pub fn draw<S: Shape>(item: Item<2>, shape: S, colour: u8, #[each] pixel: &mut u8) {
    if shape.contains(shapes::point(item.position())) {
        *pixel = colour;
    }
}

#[test]
fn a_disc_is_drawn_on_every_backend() {
    wakeline_tests::on_every_lowering(async |device| {
        let queue = device.queue()?;
        let mut image = queue.upload_new(vec![b'.'; 24])?;

        draw::load(&device).await?.launch(&queue, [4, 6], shapes::Disc::new([1, 3], 2), b'#', &mut image)?;

        assert_eq!(
            *queue.download(&image)?.await?,
            *["..###.", ".#####", "..###.", "...#.."].concat().as_bytes()
        );
        Ok(())
    });
}
