//! The prefetcher and its staging ring.

use futures::TryStreamExt;
use wakeline::prefetch::{Piece, Prefetcher, Slots, StagingRing};
use wakeline::{Error, Result};
use wakeline_tests::on_every_device;

use crate::refusal;

/// As many bytes as it says, which count up from that number. One of 13 cannot be read.
#[derive(Clone)]
struct Counting(usize);

impl Piece for Counting {
    fn bytes(&self) -> usize {
        self.0
    }

    fn read(&self, start: usize, out: &mut [u8]) -> Result<()> {
        out.iter_mut().zip(self.0 + start..).for_each(|(byte, value)| *byte = value as u8);
        if self.0 == 13 { Err(Error::data("a bad sector")) } else { Ok(()) }
    }
}

#[test]
fn a_piece_that_fails_or_does_not_fit_spares_those_after_it() {
    on_every_device(async |device| {
        let queue = device.queue()?;
        let lens = [40, 13, 7, 0, 41, 39, 13, 13, 5];
        let mut prefetcher = Prefetcher::new(device.queue()?, Slots::new(2, 10, 4).staging_bytes(128));

        prefetcher.request(lens.map(Counting));

        for len in lens {
            match (len, prefetcher.try_next().await) {
                (13, outcome) => assert!(refusal(outcome).starts_with("a bad sector")),
                (41, outcome) => assert_eq!(refusal(outcome), "a piece of 41 bytes does not fit slots of 40"),
                (_, outcome) => {
                    let bytes = queue.download(outcome?.unwrap().view())?.await?;
                    assert!(bytes.iter().map(|&byte| usize::from(byte)).eq(len..2 * len));
                }
            }
        }
        Ok(())
    });
}

#[test]
fn an_upload_in_several_chunks_can_be_tried_again() {
    on_every_device(async |device| {
        let link = device.queue()?;
        let mut ring = StagingRing::new(64, 2, 13);
        let mut x = device.alloc(13)?;

        let failed = ring.upload(&link, None, &mut x, |start, _, out| Counting(13).read(start, out))?;
        ring.upload(&link, None, &mut x, |start, _, out| Counting(20).read(start, out))?;

        assert!(failed.await.is_err() && link.download(&x)?.await?.iter().copied().eq(20..33));
        Ok(())
    });
}
