//! Reading compressed files. Each may be several streams, one after the other, as `cat` and parallel tools make them.

use std::io::{self, BufRead, Read};

use bzip2::bufread::BzDecoder;
use flate2::bufread::{GzDecoder, ZlibDecoder};
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

use crate::model::Codec;

pub(super) struct Decompressor<R: BufRead> {
    codec: Codec,
    /// `None` after the end, and after an error.
    state: Option<State<R>>,
}

enum State<R: BufRead> {
    BetweenStreams(R),
    Gzip(Box<GzDecoder<R>>),
    Bzip2(BzDecoder<R>),
    Zstd(Box<FrameDecoder>, R),
    Deflate(ZlibDecoder<R>),
}

impl<R: BufRead> Decompressor<R> {
    pub(super) fn new(codec: Codec, source: R) -> Self {
        Self { codec, state: Some(State::BetweenStreams(source)) }
    }

    /// Returns `None` at the end of the file.
    fn advance(&self, state: State<R>) -> io::Result<Option<State<R>>> {
        let source = match state {
            State::BetweenStreams(source) => return self.begin_stream(source),
            State::Gzip(stream) => stream.into_inner(),
            State::Bzip2(stream) => stream.into_inner(),
            State::Deflate(stream) => stream.into_inner(),
            State::Zstd(frame, source) => {
                if frame.get_checksum_from_data().is_some_and(|sum| Some(sum) != frame.get_calculated_checksum()) {
                    return Err(io::Error::other("its zstd checksum is wrong"));
                }
                source
            }
        };
        Ok(Some(State::BetweenStreams(source)))
    }

    fn begin_stream(&self, mut source: R) -> io::Result<Option<State<R>>> {
        // A tool that writes to a pipe or a tape fills its last block with zeros.
        while source.fill_buf()?.first() == Some(&0) {
            source.consume(1);
        }
        if source.fill_buf()?.is_empty() {
            return Ok(None);
        }
        Ok(Some(match self.codec {
            Codec::Gzip => State::Gzip(GzDecoder::new(source).into()),
            Codec::Bzip2 => State::Bzip2(BzDecoder::new(source)),
            Codec::Deflate => State::Deflate(ZlibDecoder::new(source)),
            Codec::Zstd => {
                let mut frame = FrameDecoder::new();
                match frame.init(&mut source) {
                    Ok(()) => State::Zstd(frame.into(), source),
                    Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                        length, ..
                    })) => {
                        io::copy(&mut (&mut source).take(length.into()), &mut io::sink())?;
                        State::BetweenStreams(source)
                    }
                    Err(error) => return Err(io::Error::other(format!("it is not zstd: {error}"))),
                }
            }
        }))
    }
}

impl<R: BufRead> Read for Decompressor<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(mut state) = self.state.take_if(|_| !buffer.is_empty()) {
            let length = match &mut state {
                State::BetweenStreams(_) => 0,
                State::Gzip(stream) => stream.read(buffer)?,
                State::Bzip2(stream) => stream.read(buffer)?,
                State::Zstd(frame, source) => {
                    while frame.can_collect() == 0 && !frame.is_finished() {
                        frame
                            .decode_blocks(&mut *source, BlockDecodingStrategy::UptoBlocks(1))
                            .map_err(io::Error::other)?;
                    }
                    frame.read(buffer)?
                }
                State::Deflate(stream) => stream.read(buffer)?,
            };
            if length > 0 {
                self.state = Some(state);
                return Ok(length);
            }
            self.state = self.advance(state)?;
        }
        Ok(0)
    }
}
