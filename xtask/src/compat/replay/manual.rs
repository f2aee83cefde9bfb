//! The programs in docs/offsets.md, run as they stand there.

use std::fs;

use anyhow::Result;

use super::scene::Scene;
use crate::compat::command::finish;
use crate::compat::expect::expect_eq;
use crate::compat::getting_started::example;
use crate::compat::record::{Record, around_a_day_old};
use crate::compat::world::{World, unique};

/// Each seeks to a day ago. Partition 1 has no record that late, so its lookup is null.
pub fn seek_examples(world: &World) -> Result<()> {
    let mut fixture = world.fixture()?;
    let scene = Scene::new(world, &mut fixture, 2)?;
    fixture.append(&scene.topic, &around_a_day_old(0..10, 7))?;
    let old = around_a_day_old(0..4, 4).into_iter().map(|record| Record { partition: 1, ..record });
    fixture.append(&scene.topic, &Vec::from_iter(old))?;

    for (language, name) in [("python", "last_day.py"), ("java", "LastDay.java")] {
        let file = scene.home.path().join(name);
        fs::write(&file, example("offsets.md", language)?)?;
        let mut command = world.programs.source_command(&file);
        let printed =
            finish(command.args([&world.bootstrap, &scene.topic, &unique("group")]), "")?.success()?;
        expect_eq(&format!("what {name} printed"), printed, "0 7\n0 8\n0 9\n")?;
    }
    Ok(())
}
