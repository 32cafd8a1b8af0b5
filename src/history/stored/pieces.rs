//! A buffer that never moves what it holds.
//!
//! A `Vec` copies itself as it grows, and holds the allocator's one lock meanwhile. For a large snapshot that would stop
//! the master's thread for tens of milliseconds, even though another thread does the encoding.

use std::io;

const FIRST_PIECE_BYTES: usize = 256;

/// Each piece has twice the room of the one before it.
#[derive(Default)]
pub(super) struct Pieces(Vec<Vec<u8>>);

impl Pieces {
    pub(super) fn join(self) -> Vec<u8> {
        self.0.concat()
    }
}

impl io::Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.0.last_mut() {
            Some(piece) if bytes.len() <= piece.capacity() - piece.len() => piece.extend_from_slice(bytes),
            full => {
                let room = full.map_or(FIRST_PIECE_BYTES, |piece| 2 * piece.capacity());
                let mut piece = Vec::with_capacity(room.max(bytes.len()));
                piece.extend_from_slice(bytes);
                self.0.push(piece);
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn what_was_written_stays_where_it_is_and_joins_up_in_order() {
        let writes = Vec::from_iter((0..200).map(|number| vec![number as u8; number * number % 3001]));
        let (mut pieces, mut places) = (Pieces::default(), Vec::new());
        for bytes in &writes {
            pieces.write_all(bytes).unwrap();
            let now = Vec::from_iter(pieces.0.iter().map(|piece| (piece.as_ptr(), piece.capacity())));
            assert!(now.starts_with(&places));
            places = now;
        }
        assert!(places.len() < 12);
        assert_eq!(pieces.join(), writes.concat());
    }
}
