//! Completes names from the target's assemblies. The runtime gives a static field without its declaring type, and a
//! nested type without the types around it.

use std::collections::HashSet;

use memsampler_facts::text::printable;
use memsampler_process::Process;
use memsampler_symbolize::pdb::{DeclaredType, declared_types};
use rustc_hash::FxHashMap;

use crate::dotnet::locate;
use crate::dotnet::names::{source_field, type_name};

const MAX_ASSEMBLIES: usize = 2000;
/// A large application's names take a tenth of this.
const MAX_NAME_BYTES: usize = 256 << 20;
/// Only a name that the compiler makes, such as `<>9`, can belong to more fields than this.
const MAX_CANDIDATES: usize = 64;

/// The position of a static field. Within one assembly, positions sort in the order in which the runtime lists fields.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct FieldPosition {
    assembly: usize,
    declarer: usize,
    field: usize,
}

impl FieldPosition {
    fn may_precede(self, other: Self) -> bool {
        self.assembly != other.assembly || self < other
    }
}

/// The types of each assembly.
#[derive(Default)]
pub(super) struct Declarations(pub Vec<Vec<DeclaredType>>);

impl Declarations {
    /// Reads the assemblies that the process has mapped from files of their own.
    pub fn read(process: &Process) -> Self {
        let mappings = locate::mapped_assemblies(process);
        let files = mappings.iter().take(MAX_ASSEMBLIES).filter_map(|mapping| process.open_mapped(mapping).ok());
        let mut bytes = 0;
        let fits = |types: &Vec<DeclaredType>| {
            let names = types.iter().flat_map(|one| one.static_fields.iter().chain([&one.name]));
            bytes += names.map(|name| name.len() + 48).sum::<usize>();
            bytes <= MAX_NAME_BYTES
        };
        Self(files.filter_map(|file| declared_types(&file)).take_while(fits).collect())
    }

    /// Finds the full names of some types of one module, given the row and the short name of each. Returns `None`
    /// unless all assemblies that contain these types agree on the names.
    pub fn full_names(&self, types: &[(u32, &str)]) -> Option<Vec<&str>> {
        let mut matches = self.0.iter().filter_map(|declared| {
            let full_name = |&(row, short): &(u32, &str)| {
                let full = declared.get((row as usize).checked_sub(1)?)?.name.as_str();
                full.strip_suffix(short).is_some_and(|outer| outer.is_empty() || outer.ends_with('+')).then_some(full)
            };
            types.iter().map(full_name).collect::<Option<Vec<_>>>()
        });
        let first = matches.next()?;
        matches.all(|other| other == first).then_some(first)
    }

    /// Names the static fields, which must be in the runtime's order. A field is prefixed with its declaring type if
    /// only one type is possible.
    pub fn name_fields(&self, fields: &[String]) -> Vec<String> {
        let name = |(field, place): (&String, Option<FieldPosition>)| {
            let field = source_field(field);
            // Fields that cache lambdas retain nothing, and are so alike that their declaring type would be found in
            // one snapshot and not in the next. So they never get one.
            let place = place.filter(|_| !field.starts_with("<>9"));
            let declarer = place.map(|place| type_name(&self.0[place.assembly][place.declarer].name));
            declarer.map_or_else(|| field.to_owned(), |declarer| printable(format!("{declarer}.{field}")))
        };
        fields.iter().zip(self.locate(fields)).map(name).collect()
    }

    /// Finds each field's declaration. The runtime lists one assembly after another, each in the order of its tables.
    /// So a name that only one field has is an anchor, and the other fields must lie between the anchors around them.
    fn locate(&self, fields: &[String]) -> Vec<Option<FieldPosition>> {
        let by_name = self.places_by_name();
        let all: Vec<&[FieldPosition]> =
            fields.iter().map(|name| by_name.get(name.as_str()).map_or(&[][..], Vec::as_slice)).collect();
        let mut anchors: Vec<(usize, FieldPosition)> = all
            .iter()
            .enumerate()
            .filter_map(|(at, places)| Some((at, *places.first().filter(|_| places.len() == 1)?)))
            .collect();
        // Next to a field of an assembly that could not be read, a single match may be a coincidence.
        let is_beside_unmatched =
            |at: usize| all[at.saturating_sub(1)..all.len().min(at + 2)].iter().any(|one| one.is_empty());
        anchors = (anchors.chunk_by(|one, next| one.1.assembly == next.1.assembly))
            .filter(|run| run.len() > 1 || !is_beside_unmatched(run[0].0))
            .flatten()
            .copied()
            .collect();
        let anchored: HashSet<usize> = anchors.iter().map(|(_, place)| place.assembly).collect();

        let narrow = |(at, places): (usize, &&[FieldPosition])| {
            let next = anchors.partition_point(|&(anchor, _)| anchor < at);
            let before = anchors[..next].last().map(|anchor| anchor.1);
            let after = anchors.get(next).map(|anchor| anchor.1);
            let is_within = before.zip(after).is_some_and(|(before, after)| before.assembly == after.assembly);
            let fits = |&&place: &&FieldPosition| {
                let is_near = [before, after].iter().flatten().any(|anchor| anchor.assembly == place.assembly);
                let is_elsewhere = !is_within && !anchored.contains(&place.assembly) && !is_beside_unmatched(at);
                let is_in_order = before.is_none_or(|before| before.may_precede(place))
                    && after.is_none_or(|after| place.may_precede(after) || place == after);
                (is_near || is_elsewhere) && is_in_order
            };
            let left: Vec<FieldPosition> = places.iter().filter(fits).take(MAX_CANDIDATES + 1).copied().collect();
            if left.len() > MAX_CANDIDATES { Vec::new() } else { left }
        };
        let mut left: Vec<Vec<FieldPosition>> = all.iter().enumerate().map(narrow).collect();
        // Neighbours are in order too, which tells two fields of one name apart.
        let forwards = (1..left.len()).map(|at| (at, at - 1));
        let backwards = (1..left.len()).rev().map(|at| (at - 1, at));
        for (at, beside) in forwards.chain(backwards) {
            let neighbours = left[beside].clone();
            let in_order = |own: FieldPosition, other: FieldPosition| {
                if beside < at { other.may_precede(own) } else { own.may_precede(other) }
            };
            left[at].retain(|&own| neighbours.is_empty() || neighbours.iter().any(|&other| in_order(own, other)));
        }
        left.into_iter().map(|places| places.first().copied().filter(|_| places.len() == 1)).collect()
    }

    fn places_by_name(&self) -> FxHashMap<&str, Vec<FieldPosition>> {
        let mut by_name = FxHashMap::<_, Vec<_>>::default();
        for (assembly, types) in self.0.iter().enumerate() {
            // The runtime lists no field of a generic type.
            for (declarer, declared) in types.iter().enumerate().filter(|(_, one)| !one.name.contains('`')) {
                for (field, name) in declared.static_fields.iter().enumerate() {
                    by_name.entry(name.as_str()).or_default().push(FieldPosition { assembly, declarer, field });
                }
            }
        }
        by_name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Assemblies are written as `Type:field,field Type:field`.
    fn declare(assemblies: &[&str]) -> Declarations {
        let declared = |text: &str| {
            let (name, fields) = text.split_once(':').unwrap();
            DeclaredType { name: name.into(), static_fields: fields.split(',').map(String::from).collect() }
        };
        Declarations(assemblies.iter().map(|types| types.split(' ').map(declared).collect()).collect())
    }

    fn named(assemblies: &[&str], fields: &str) -> String {
        declare(assemblies).name_fields(&fields.split(' ').map(String::from).collect::<Vec<_>>()).join(" ")
    }

    #[test]
    fn the_order_tells_fields_of_one_name_apart() {
        let assemblies = ["A:first,Cache B:Cache C:last D:Cache", "E:Cache,other"];
        assert_eq!(
            named(&assemblies, "Cache other first Cache Cache last"),
            "E.Cache E.other A.first A.Cache B.Cache C.last"
        );
    }

    #[test]
    fn a_field_that_could_be_either_keeps_its_bare_name() {
        assert_eq!(named(&["A:first,Cache B:Cache C:last"], "first Cache last"), "A.first Cache C.last");
        assert_eq!(named(&["A:Items", "B:one,two"], "one two x Items y"), "B.one B.two x Items y");
        assert_eq!(named(&[], "<Items>k__BackingField"), "Items");
    }

    #[test]
    fn a_modules_types_find_their_assembly_together() {
        let declarations = declare(&["A.List:x A.List+Node:x", "B.Tree:x B.Tree+Node:x"]);
        assert_eq!(declarations.full_names(&[(2, "Node"), (1, "B.Tree")]).unwrap(), ["B.Tree+Node", "B.Tree"]);
        assert_eq!(declarations.full_names(&[(2, "Node")]), None);
    }
}
