//! Cuts the reply to a list call into its items as the bytes arrive.
//!
//! gRPC libraries hand over a message only once all of it is in memory, and inflated. A list's one
//! message is several times the size of all that we keep of it.

use std::io::Write;

use flate2::write::GzDecoder;

/// A flag for compression, and the length.
pub const HEADER: usize = 5;
/// The protobuf key of a list's items: field 1, with a length.
const ITEM: usize = 0x0a;

#[derive(Debug, PartialEq)]
pub enum Unreadable {
    /// With the message's size, unless that only shows once it is inflated.
    TooLarge(Option<u64>),
    Malformed,
}

pub struct ReplyReader {
    /// For each message.
    limit: u64,
    header: Vec<u8>,
    message: Option<Message>,
    /// How many have been read whole.
    messages: usize,
    /// The most items that one of those had.
    pub batch: usize,
}

struct Message {
    /// The bytes that have yet to arrive.
    left: usize,
    /// Those that have come, once inflated.
    size: u64,
    items: usize,
    inflater: Option<GzDecoder<Vec<u8>>>,
    /// The start of a field that is not yet whole.
    pending: Vec<u8>,
}

impl ReplyReader {
    pub fn new(limit: u64) -> Self {
        Self { limit, header: Vec::new(), message: None, messages: 0, batch: 0 }
    }

    /// The number of messages, or `None` in the middle of one.
    pub fn whole_messages(&self) -> Option<usize> {
        (self.header.is_empty() && self.message.is_none()).then_some(self.messages)
    }

    /// Calls `visit` with each item that these bytes complete.
    pub fn push(&mut self, mut bytes: &[u8], visit: &mut impl FnMut(&[u8])) -> Result<(), Unreadable> {
        while !bytes.is_empty() {
            let mut message = match self.message.take() {
                Some(message) => message,
                None => {
                    let wanted = HEADER - self.header.len();
                    self.header.extend(take(&mut bytes, wanted));
                    let Ok(header) = self.header[..].try_into() else { break };
                    self.header.clear();
                    Message::begin(header, self.limit)?
                }
            };
            message.push(take(&mut bytes, message.left), self.limit, visit)?;
            match message.left {
                0 if message.pending.is_empty() => {
                    (self.messages, self.batch) = (self.messages + 1, self.batch.max(message.items))
                }
                0 => return Err(Unreadable::Malformed),
                _ => self.message = Some(message),
            }
        }
        Ok(())
    }
}

impl Message {
    fn begin([compressed, length @ ..]: [u8; HEADER], limit: u64) -> Result<Self, Unreadable> {
        let length = u32::from_be_bytes(length);
        if u64::from(length) > limit {
            return Err(Unreadable::TooLarge(Some(length.into())));
        }
        if compressed != 0 && length == 0 {
            return Err(Unreadable::Malformed);
        }
        let inflater = (compressed != 0).then(|| GzDecoder::new(Vec::new()));
        Ok(Self { left: length as usize, size: 0, items: 0, inflater, pending: Vec::new() })
    }

    fn push(&mut self, bytes: &[u8], limit: u64, visit: &mut impl FnMut(&[u8])) -> Result<(), Unreadable> {
        // A kilobyte inflates to a megabyte at the most.
        for part in bytes.chunks(if self.inflater.is_some() { 1 << 10 } else { usize::MAX }) {
            let before = self.pending.len();
            self.left -= part.len();
            match &mut self.inflater {
                None => self.pending.extend_from_slice(part),
                Some(inflater) => {
                    let finish =
                        |inflater: &mut GzDecoder<_>| if self.left == 0 { inflater.try_finish() } else { Ok(()) };
                    inflater.write_all(part).and_then(|()| finish(inflater)).map_err(|_| Unreadable::Malformed)?;
                    self.pending.append(inflater.get_mut());
                }
            }
            self.size += (self.pending.len() - before) as u64;
            if self.size > limit {
                return Err(Unreadable::TooLarge(None));
            }
            let mut rest = &self.pending[..];
            while let Some((key, value, after)) = next_field(rest) {
                match key {
                    ITEM => {
                        visit(value);
                        self.items += 1;
                    }
                    // There is no field 0, and field 1 is of no other type.
                    ..16 => return Err(Unreadable::Malformed),
                    _ => {}
                }
                rest = after;
            }
            self.pending.drain(..self.pending.len() - rest.len());
        }
        Ok(())
    }
}

/// Takes up to `most` bytes off the front.
fn take<'a>(bytes: &mut &'a [u8], most: usize) -> &'a [u8] {
    let front;
    (front, *bytes) = bytes.split_at(most.min(bytes.len()));
    front
}

/// A protobuf field's key, its value, and what follows it. `None` unless it is whole.
fn next_field(mut bytes: &[u8]) -> Option<(usize, &[u8], &[u8])> {
    let mut varint = || (!bytes.is_empty()).then(|| prost::decode_length_delimiter(&mut bytes).ok())?;
    let key = varint()?;
    let length = match key & 7 {
        0 => varint().map(|_| 0)?,
        1 => 8,
        2 => varint()?,
        5 => 4,
        _ => return None,
    };
    bytes.split_at_checked(length).map(|(value, after)| (key, value, after))
}

/// A message as gRPC sends it.
pub fn frame(message: &[u8], gzip: bool) -> std::io::Result<Vec<u8>> {
    let mut body = message.to_vec();
    if gzip {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(message)?;
        body = encoder.finish()?;
    }
    Ok([&[gzip.into()][..], &(body.len() as u32).to_be_bytes(), &body].concat())
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::any;
    use prost::Message;

    use super::*;

    /// With fields of each kind that a later runtime might add.
    #[derive(Message)]
    struct Page {
        #[prost(bytes = "vec", repeated, tag = "1")]
        items: Vec<Vec<u8>>,
        #[prost(string, tag = "2")]
        text: String,
        #[prost(int64, tag = "3")]
        number: i64,
        #[prost(double, tag = "4")]
        wide: f64,
        #[prost(float, tag = "50")]
        narrow: f32,
    }

    fn read(bytes: &[u8], chunk: usize, limit: u64) -> Result<(Vec<Vec<u8>>, Option<usize>), Unreadable> {
        let (mut reader, mut items) = (ReplyReader::new(limit), Vec::new());
        bytes.chunks(chunk).try_for_each(|part| reader.push(part, &mut |item| items.push(item.to_vec())))?;
        Ok((items, reader.whole_messages()))
    }

    proptest::proptest! {
        #[test]
        fn however_a_reply_is_cut_up_it_gives_its_items_and_never_passes_for_whole_when_cut_short(
            pages in vec(vec(vec(any::<u8>(), 0..300), 0..8), 1..4), chunk in 1..400usize, gzip: bool, number in -1..2i64,
        ) {
            let encode = |items: &Vec<Vec<u8>>| {
                let page = Page { items: items.clone(), text: "a".repeat(number.unsigned_abs() as usize), number, wide: number as f64, narrow: number as f32 };
                frame(&page.encode_to_vec(), gzip).unwrap()
            };
            let bytes: Vec<u8> = pages.iter().flat_map(encode).collect();
            assert_eq!(read(&bytes, chunk, 1 << 20), Ok((pages.concat(), Some(pages.len()))));
            assert_eq!(read(&bytes[..bytes.len() - 1], chunk, 1 << 20).unwrap().1, None);
        }

        #[test]
        fn no_bytes_upset_it(flag in 0..2u8, body in vec(any::<u8>(), 0..40)) {
            let _ = read(&[&[flag, 0, 0, 0, body.len() as u8][..], &body].concat(), 7, 100);
        }
    }

    #[test]
    fn a_message_that_is_too_large_or_ends_within_an_item_is_refused() {
        let page = Page { items: vec![vec![0; 5000]], ..Page::default() }.encode_to_vec();
        let refusal = |message: &[u8], gzip, limit| read(&frame(message, gzip).unwrap(), 100, limit).unwrap_err();
        assert_eq!(refusal(&page, false, 5002), Unreadable::TooLarge(Some(5003)));
        assert_eq!(refusal(&page, true, 5002), Unreadable::TooLarge(None));
        assert_eq!([false, true].map(|gzip| refusal(&page[..4000], gzip, 9000)), [const { Unreadable::Malformed }; 2]);
        for no_list in [&[0, 0, 0, 0, 2, 0, 0][..], &[0, 0, 0, 0, 2, 8, 1], &[1, 0, 0, 0, 0]] {
            assert_eq!(read(no_list, 9, 9), Err(Unreadable::Malformed));
        }
    }
}
