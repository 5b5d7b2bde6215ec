//! Decodes the messages of `pgoutput`: PostgreSQL's manual, "Logical Replication Message Formats".

use crate::changes::Values;

pub(super) enum Message<'a> {
    Begin {
        xid: u32,
    },
    Commit {
        end: u64,
    },
    /// Describes a table before its first row, and again after each change to it.
    Relation {
        oid: u32,
        columns: Vec<RelationColumn<'a>>,
    },
    /// An update has `old` only if the replica identity changed, or is the whole row.
    Row {
        oid: u32,
        old: Option<Tuple<'a>>,
        new: Option<Tuple<'a>>,
    },
    Truncate {
        oids: Vec<u32>,
    },
    Logical {
        prefix: &'a str,
    },
    Other,
}

pub(super) struct RelationColumn<'a> {
    pub name: &'a str,
    pub is_identity: bool,
}

pub(super) struct Tuple<'a>(Vec<Cell<'a>>);

#[derive(Clone, Copy)]
enum Cell<'a> {
    Null,
    /// A large value that an update didn't change, and that the log leaves out.
    Unchanged,
    Text(&'a [u8]),
}

impl Tuple<'_> {
    /// The values at `positions`, with those that the log leaves out taken from `old`. `None` if
    /// they are not all known.
    pub fn values(&self, positions: &[usize], old: Option<&Self>) -> Option<Values> {
        let value = |&position: &usize| {
            let cell = match self.0.get(position)? {
                Cell::Unchanged => old?.0.get(position)?,
                cell => cell,
            };
            match cell {
                Cell::Null => Some(None),
                Cell::Unchanged => None,
                Cell::Text(text) => Some(Some(str::from_utf8(text).ok()?.into())),
            }
        };
        positions.iter().map(value).collect()
    }
}

/// `None` if the message is damaged.
pub(super) fn decode(bytes: &[u8]) -> Option<Message<'_>> {
    let mut reader = Reader(bytes);
    Some(match reader.byte()? {
        b'B' => {
            reader.take(16)?;
            Message::Begin { xid: reader.u32()? }
        }
        b'C' => {
            reader.take(9)?;
            let end = u64::from_be_bytes(reader.array()?);
            Message::Commit { end }
        }
        b'R' => {
            let oid = reader.u32()?;
            let (_schema, _table, _identity) = (reader.text()?, reader.text()?, reader.byte()?);
            let columns = (0..reader.u16()?).map(|_| {
                let (flags, name, _type) = (reader.byte()?, reader.text()?, reader.take(8)?);
                let is_identity = flags & 1 != 0;
                Some(RelationColumn { name, is_identity })
            });
            let columns = columns.collect::<Option<_>>()?;
            Message::Relation { oid, columns }
        }
        b'I' | b'U' | b'D' => {
            let (oid, mut old, mut new) = (reader.u32()?, None, None);
            while let Some(kind) = reader.byte() {
                let slot = if kind == b'N' { &mut new } else { &mut old };
                *slot = Some(reader.tuple()?);
            }
            Message::Row { oid, old, new }
        }
        b'T' => {
            let (count, _options) = (reader.u32()?, reader.byte()?);
            let oids = (0..count).map(|_| reader.u32()).collect::<Option<_>>()?;
            Message::Truncate { oids }
        }
        b'M' => {
            reader.take(9)?;
            let prefix = reader.text().unwrap_or_default();
            Message::Logical { prefix }
        }
        _ => Message::Other,
    })
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    fn byte(&mut self) -> Option<u8> {
        self.array().map(u8::from_be_bytes)
    }

    fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    fn text(&mut self) -> Option<&'a str> {
        let text = self.take(self.0.iter().position(|&byte| byte == 0)?)?;
        self.take(1)?;
        str::from_utf8(text).ok()
    }

    fn tuple(&mut self) -> Option<Tuple<'a>> {
        let cells = (0..self.u16()?).map(|_| match self.byte()? {
            b'n' => Some(Cell::Null),
            b'u' => Some(Cell::Unchanged),
            _ => {
                let length = self.u32()?;
                self.take(length as usize).map(Cell::Text)
            }
        });
        cells.collect::<Option<_>>().map(Tuple)
    }
}
