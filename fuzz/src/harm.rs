//! What a failing device or a careless hand does to a file.

use serde::{Deserialize, Serialize};

/// Each place is taken modulo the file's size.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Harm {
    Flip(u32, Vec<u8>),
    Zero(u32, u16),
    Truncate(u32),
    Append(Vec<u8>),
}

impl Harm {
    pub fn apply(&self, file: &mut Vec<u8>) {
        let size = file.len();
        let at = |place: &u32| *place as usize % size.max(1);
        match self {
            Self::Flip(place, masks) => {
                file[at(place)..].iter_mut().zip(masks).for_each(|(byte, mask)| *byte ^= mask)
            }
            Self::Zero(place, count) => {
                file[at(place)..].iter_mut().take((*count).into()).for_each(|byte| *byte = 0)
            }
            Self::Truncate(place) => file.truncate(at(place)),
            Self::Append(bytes) => file.extend(bytes),
        }
    }
}
