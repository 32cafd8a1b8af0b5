//! How a Streaming job's lines are divided into keys and values, shared out and ordered, as Hadoop's keys say it.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use super::spec::{check_label, require};
use super::{Codec, FieldError};

const MAP_SEPARATOR: &str = "stream.map.output.field.separator";
const MAP_FIELDS: &str = "stream.num.map.output.key.fields";
const REDUCE_INPUT_SEPARATOR: &str = "stream.reduce.input.field.separator";
const REDUCE_SEPARATOR: &str = "stream.reduce.output.field.separator";
const REDUCE_FIELDS: &str = "stream.num.reduce.output.key.fields";
const OUTPUT_SEPARATOR: &str = "mapreduce.output.textoutputformat.separator";
const FIELD_SEPARATOR: &str = "mapreduce.map.output.key.field.separator";
const PARTITIONER: &str = "mapreduce.job.partitioner.class";
const PARTITIONER_OPTIONS: &str = "mapreduce.partition.keypartitioner.options";
const PARTITIONER_FIELDS: &str = "num.key.fields.for.partition";
const COMPARATOR: &str = "mapreduce.job.output.key.comparator.class";
const COMPARATOR_OPTIONS: &str = "mapreduce.partition.keycomparator.options";
const COMPRESS: &str = "mapreduce.output.fileoutputformat.compress";
const CODEC: &str = "mapreduce.output.fileoutputformat.compress.codec";
const TIMEOUT: &str = "mapreduce.task.timeout";

/// The packages of Hadoop's old and new classes.
const PARTITION_PACKAGES: [&str; 2] = ["org.apache.hadoop.mapred.lib.", "org.apache.hadoop.mapreduce.lib.partition."];
const CODECS: [(&str, Codec); 5] = [
    ("org.apache.hadoop.io.compress.GzipCodec", Codec::Gzip),
    ("org.apache.hadoop.io.compress.BZip2Codec", Codec::Bzip2),
    ("org.apache.hadoop.io.compress.ZStandardCodec", Codec::Zstd),
    ("org.apache.hadoop.io.compress.DefaultCodec", Codec::Deflate),
    ("org.apache.hadoop.io.compress.DeflateCodec", Codec::Deflate),
];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Dialect {
    pub(crate) map_key: KeyEnd,
    /// What stands between a key and its value when a reducer reads them.
    pub(crate) reduce_input_separator: String,
    pub(crate) reduce_key: KeyEnd,
    /// What stands between a key and its value in the output.
    pub(crate) output_separator: String,
    /// What stands between the fields of a key, for `partition_by` and `order_by`.
    pub(crate) field_separator: String,
    /// What the key-field partitioner looks at, if that is the partitioner.
    pub(crate) partition_by: Option<Vec<KeyField>>,
    /// If this is empty, keys are ordered by their bytes.
    pub(crate) order_by: Vec<KeyField>,
    pub(crate) codec: Option<Codec>,
    /// How long a program may go without reading, writing or reporting.
    pub(crate) patience: Option<Duration>,
}

/// A line's key ends at the separator after so many fields.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct KeyEnd {
    pub(crate) separator: String,
    pub(crate) fields: usize,
}

/// A part of a key, as in `sort -k2.1,3nr`. Fields and bytes count from 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct KeyField {
    /// A field, and a byte of it.
    pub(crate) start: (usize, usize),
    /// The field 0 is the end of the key, and the byte 0 the end of the field.
    pub(crate) end: (usize, usize),
    pub(crate) is_numeric: bool,
    pub(crate) is_reversed: bool,
}

impl Dialect {
    pub(crate) const KEYS: [&str; 15] = [
        MAP_SEPARATOR,
        MAP_FIELDS,
        REDUCE_INPUT_SEPARATOR,
        REDUCE_SEPARATOR,
        REDUCE_FIELDS,
        OUTPUT_SEPARATOR,
        FIELD_SEPARATOR,
        PARTITIONER,
        PARTITIONER_OPTIONS,
        PARTITIONER_FIELDS,
        COMPARATOR,
        COMPARATOR_OPTIONS,
        COMPRESS,
        CODEC,
        TIMEOUT,
    ];

    /// An error's field is the key that is at fault.
    pub(crate) fn read(conf: &BTreeMap<String, String>) -> Result<Self, FieldError> {
        for (key, value) in conf {
            require(Self::KEYS.contains(&&**key), "conf", format_args!("{key:.200} is not a key that Mitten obeys"))?;
            check_label(key, value)?;
        }
        let conf = Conf(conf);
        let key_end = |separator, fields| {
            let count = conf.number(fields)?.unwrap_or(1);
            require(count > 0, fields, "must be at least 1")?;
            Ok::<_, FieldError>(KeyEnd { separator: conf.separator(separator)?, fields: count })
        };
        Ok(Self {
            map_key: key_end(MAP_SEPARATOR, MAP_FIELDS)?,
            reduce_input_separator: conf.separator(REDUCE_INPUT_SEPARATOR)?,
            reduce_key: key_end(REDUCE_SEPARATOR, REDUCE_FIELDS)?,
            output_separator: conf.separator(OUTPUT_SEPARATOR)?,
            field_separator: conf.separator(FIELD_SEPARATOR)?,
            partition_by: conf.partitioner()?,
            order_by: conf.comparator()?,
            codec: conf.codec()?,
            patience: conf.number(TIMEOUT)?.filter(|millis| *millis > 0).map(Duration::from_millis),
        })
    }
}

impl KeyEnd {
    pub(crate) fn is_first_tab(&self) -> bool {
        (&*self.separator, self.fields) == ("\t", 1)
    }
}

impl KeyField {
    const WHOLE: Self = Self { start: (1, 1), end: (0, 0), is_numeric: false, is_reversed: false };

    /// From options such as `-k1,1 -k2,2nr`. A `-n` or `-r` by itself holds for the fields that have neither.
    fn read_all(options: &str) -> Option<Vec<Self>> {
        let (mut words, mut fields, mut usual) = (options.split_whitespace(), Vec::new(), Self::WHOLE);
        while let Some(word) = words.next() {
            match word {
                "-n" | "-r" | "-nr" | "-rn" => usual.take_letters(word),
                "-k" => fields.push(Self::read(words.next()?)?),
                _ => fields.push(Self::read(word.strip_prefix("-k")?)?),
            }
        }
        for field in fields.iter_mut().filter(|field| !field.is_numeric && !field.is_reversed) {
            (field.is_numeric, field.is_reversed) = (usual.is_numeric, usual.is_reversed);
        }
        fields.extend((fields.is_empty() && usual != Self::WHOLE).then_some(usual));
        Some(fields)
    }

    fn read(text: &str) -> Option<Self> {
        let place = |text: &str, usual_byte| {
            let text = text.trim_end_matches(['n', 'r']);
            let number = |text: &str| text.parse::<u16>().ok().map(usize::from);
            let (field, byte) = text.split_once('.').map_or((text, Some(usual_byte)), |(it, byte)| (it, number(byte)));
            number(field).zip(byte)
        };
        let (start, end) = text.split_once(',').unwrap_or((text, "0"));
        let start = place(start, 1).filter(|(field, byte)| *field > 0 && *byte > 0)?;
        let mut field = Self { start, end: place(end, 0)?, ..Self::WHOLE };
        field.take_letters(text);
        Some(field)
    }

    fn take_letters(&mut self, text: &str) {
        self.is_numeric |= text.contains('n');
        self.is_reversed |= text.contains('r');
    }
}

struct Conf<'a>(&'a BTreeMap<String, String>);

impl Conf<'_> {
    fn trimmed(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|text| text.trim())
    }

    fn number<T: FromStr>(&self, key: &str) -> Result<Option<T>, FieldError> {
        let unfit = |text| FieldError::new(key, format!("{text:?} is not a whole number in its range"));
        self.trimmed(key).map(|text| text.parse().map_err(|_| unfit(text))).transpose()
    }

    fn separator(&self, key: &str) -> Result<String, FieldError> {
        let text = self.0.get(key).map_or("\t", String::as_str);
        require(!text.is_empty() || [OUTPUT_SEPARATOR, REDUCE_INPUT_SEPARATOR].contains(&key), key, "is empty")?;
        require(!text.contains(['\n', '\r']), key, "holds a line break")?;
        Ok(text.into())
    }

    fn fields(&self, key: &str) -> Result<Vec<KeyField>, FieldError> {
        let options = self.trimmed(key).unwrap_or_default();
        KeyField::read_all(options)
            .ok_or_else(|| FieldError::new(key, format!("{options:?} cannot be read; an example is -k1,1 -k2,2nr")))
    }

    /// Whether `key` names the class that is called `own`, rather than none or the `usual` one. Hadoop would pass over
    /// its `options` without it, which is never what was meant.
    fn names(&self, key: &str, (own, usual): (&str, &str), options: &[&str]) -> Result<bool, FieldError> {
        let class = self.trimmed(key);
        let name = class.map(|it| PARTITION_PACKAGES.iter().find_map(|package| it.strip_prefix(package)).unwrap_or(it));
        match name {
            Some(name) if name == own => Ok(true),
            Some(name) if name != usual => Err(lacking(key, class.unwrap_or_default())),
            _ => match options.iter().find(|option| self.0.contains_key(**option)) {
                Some(option) => Err(FieldError::new(*option, format!("needs {key}={}{own}", PARTITION_PACKAGES[0]))),
                None => Ok(false),
            },
        }
    }

    fn partitioner(&self) -> Result<Option<Vec<KeyField>>, FieldError> {
        let classes = ("KeyFieldBasedPartitioner", "HashPartitioner");
        if !self.names(PARTITIONER, classes, &[PARTITIONER_OPTIONS, PARTITIONER_FIELDS])? {
            return Ok(None);
        }
        match self.number::<u16>(PARTITIONER_FIELDS)? {
            Some(0) => Ok(Some(Vec::new())),
            Some(count) => Ok(Some(vec![KeyField { end: (count.into(), 0), ..KeyField::WHOLE }])),
            None => self.fields(PARTITIONER_OPTIONS).map(Some),
        }
    }

    fn comparator(&self) -> Result<Vec<KeyField>, FieldError> {
        let classes = ("KeyFieldBasedComparator", "org.apache.hadoop.io.Text$Comparator");
        self.names(COMPARATOR, classes, &[COMPARATOR_OPTIONS])?;
        self.fields(COMPARATOR_OPTIONS)
    }

    fn codec(&self) -> Result<Option<Codec>, FieldError> {
        let compresses = self.trimmed(COMPRESS).unwrap_or("false").to_lowercase().parse::<bool>();
        if !compresses.map_err(|_| FieldError::new(COMPRESS, "must be true or false"))? {
            return Ok(None);
        }
        let Some(class) = self.trimmed(CODEC) else { return Ok(Some(Codec::Deflate)) };
        CODECS.into_iter().find(|(name, _)| *name == class).map(|it| Some(it.1)).ok_or_else(|| lacking(CODEC, class))
    }
}

fn lacking(key: &str, class: &str) -> FieldError {
    FieldError::new(key, format!("Mitten lacks the Java class {class}: `mitten with` runs Streaming's own jar"))
}
